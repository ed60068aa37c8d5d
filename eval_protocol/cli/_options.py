"""Options that several commands share."""

from pathlib import Path

import click

db_option = click.option(
    "--db",
    "--ep-db",
    "db_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The store. Default: EP_DB_PATH, or ~/.eval_protocol/rollouts.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
