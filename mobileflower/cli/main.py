"""The `mobileflower` program."""

from importlib import import_module
from typing import Any

import click

import mobileflower

_COMMANDS = (
    "train",
    "tune",
    "export",
    "verify",
    "predict",
    "evaluate",
    "compare",
    "bench",
    "bundle",
    "doctor",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"mobileflower.cli.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # Without its context, click prints the one line and not the usage around it.
            cause = " ".join(error.format_message().split())
            path = (error.ctx or ctx).command_path
            raise click.UsageError(f"{cause} See '{path} --help'.") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(mobileflower.__version__, prog_name="mobileflower")
def main() -> None:
    """From a folder of photos to a verified int8 image classifier in an Android app.

    Exit status: 0 done, 1 a gate failed, 2 bad input or usage, 3 something is missing from the
    environment.
    """
