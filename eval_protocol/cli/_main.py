"""The command group. Each command is the `command` of its own module, which is imported only when it is used."""

import importlib
from typing import Any

import click

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import EvalProtocolError

_COMMANDS = [
    "init",
    "check",
    "logs",
    "runs",
    "show",
    "compare",
    "agree",
    "report",
    "probe",
    "train",
    "export",
    "import",
    "delete",
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"eval_protocol.cli._{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EvalProtocolError as error:
            raise click.ClickException(scrub(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="eval-protocol")
def main() -> None:
    """Look at, compare, export and train on evals. The evals themselves run with pytest."""
