"""What every command shares: --json, --debug, one-line errors and exit statuses."""

import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NoReturn

import click

from mobileflower import progress
from mobileflower.errors import GateFailed, MobileflowerError
from mobileflower.memory import collect_rarely, keep_freed_memory
from mobileflower.silence import silenced

Summary = Callable[[Any], Iterable[str]]
# As a shell reports SIGPIPE. Click would exit 1, which means that a gate failed.
_CLOSED_PIPE = 141


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                print_json_error(" ".join(error.format_message().split()), error.exit_code)
            raise
        except BrokenPipeError:
            sys.exit(_CLOSED_PIPE)


def command(summary: Summary) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a command of a function that returns a dataclass, or a list of them.

    `summary` yields the lines that describe the result to a person.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, debug: bool, **arguments: Any) -> None:
            progress.show()
            # Left to spin, torch's threads take several times as long on a busy machine.
            os.environ.setdefault("GOMP_SPINCOUNT", "3000")
            # Otherwise running a .pte imports torch, only to wrap its scores.
            os.environ.setdefault("EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT", "executorch")
            keep_freed_memory()
            collect_rarely()
            try:
                with nullcontext() if debug else silenced():
                    result = function(**arguments)
            except GateFailed as failure:
                with suppress(BrokenPipeError):
                    _print(failure.result, summary, as_json)
                _exit(failure, as_json=False)
            except KeyboardInterrupt:
                # Click would exit 1, which means that a gate failed.
                click.echo("Interrupted.", err=True)
                sys.exit(130)
            except Exception as error:
                if debug:
                    raise
                _exit(_explained(error), as_json)
            try:
                _print(result, summary, as_json)
            except BrokenPipeError:
                sys.exit(_CLOSED_PIPE)

        made = click.command(cls=_Command)(run)
        made.params += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
            click.Option(["--debug"], is_flag=True, help="Show tracebacks and library warnings."),
        ]
        return made

    return decorate


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Lines of aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def print_json_error(message: str, exit_status: int) -> None:
    with suppress(BrokenPipeError):
        _echo([json.dumps({"error": message, "exit_status": exit_status}, indent=1)])


def _print(result: Any, summary: Summary, as_json: bool) -> None:
    if as_json:
        _echo([json.dumps(result, indent=1, default=_plain)])
    else:
        _echo(map(progress.printable, summary(result)))


def _echo(lines: Iterable[str]) -> None:
    try:
        for line in lines:
            click.echo(line)
    except BrokenPipeError:
        # Otherwise Python's last flush fails too, and replaces the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return os.fspath(value)


def _explained(error: Exception) -> MobileflowerError:
    if isinstance(error, MobileflowerError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return MobileflowerError(f"{error.strerror}{where}. Mend that, then run the command again.")
    cause = str(error).strip().partition("\n")[0]
    return MobileflowerError(
        f"Unexpected {type(error).__name__}: {cause}. Run again with --debug for the traceback."
    )


def _exit(error: MobileflowerError, as_json: bool) -> NoReturn:
    if as_json:
        print_json_error(str(error), error.exit_status)
    click.echo(f"Error: {progress.printable(str(error))}", err=True)
    sys.exit(error.exit_status)
