"""The `mobileflower` program."""

from importlib import import_module
from typing import Any

import click

import mobileflower
from mobileflower import progress
from mobileflower.cli.command import print_json_error
from mobileflower.errors import InputError

_COMMANDS = (
    "audit",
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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            name, command, rest = super().resolve_command(ctx, args)
            if not {"-h", "--help"} & set(rest):
                self._take_settings(ctx, name)
        except (click.UsageError, InputError) as error:
            if "--json" in args:
                print_json_error(str(error), InputError.exit_status)
            if isinstance(error, click.UsageError):
                raise
            click.echo(f"Error: {progress.printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        return name, command, rest

    def _take_settings(self, ctx: click.Context, running: str | None) -> None:
        """Every table is checked, so that a slip shows before a long `train`, not after it."""
        from mobileflower.cli.settings import FILE, defaults_for, read_settings

        tables = read_settings(_COMMANDS)
        ctx.default_map = {
            name: defaults_for(command, table)
            for name, table in tables.items()
            if (command := self.get_command(ctx, name))
        }
        if keys := tables.get(running or ""):
            click.echo(f"Defaults from {FILE}: {', '.join(keys)}.", err=True)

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

    A mobileflower.toml in the working directory can hold options, in a table for each command.
    """
