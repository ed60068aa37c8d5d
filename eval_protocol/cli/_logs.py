"""`ep logs`."""

from pathlib import Path

import click

from eval_protocol.cli._options import db_option
from eval_protocol.server import DEFAULT_PORT


@click.command("logs")
@click.argument("run", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 picks a free one."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--token", help="Ask every client for this. Default: EP_LOGS_TOKEN, or a random one when it is needed.")
@click.option("--allow-labels", is_flag=True, help="Let people label rows in a viewer that other machines can reach.")
@click.option("--debug", is_flag=True, help="Explain what each client starts with, and every broadcast.")
@db_option
def command(
    run: str | None, port: int, host: str, token: str | None, allow_labels: bool, debug: bool, db_path: Path | None
) -> None:
    """Serve the viewer: runs and transcripts, live, in a browser. With RUN, the link leads to it."""
    from eval_protocol.server import serve_logs

    serve_logs(port, debug=debug, host=host, db_path=db_path, token=token, run=run, allow_labels=allow_labels)
