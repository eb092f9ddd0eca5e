"""The requirements that `export` and `verify` share."""

from collections.abc import Callable
from typing import Any

import click


def gate_options(function: Callable[..., Any]) -> Callable[..., Any]:
    strict = click.option("--strict", is_flag=True, help="Exit 1 if the gate is inconclusive.")
    accurate = click.option(
        "--min-accuracy", type=float, metavar="PERCENT", help="Exit 1 if a file's top-1 is lower."
    )
    return accurate(strict(function))
