"""The options that describe a checkpoint, for the commands that take one as MODEL."""

from collections.abc import Callable
from typing import Any

import click

_OPTIONS = (
    click.option("--arch", help="A checkpoint's architecture, if it isn't recognised."),
    click.option("--labels", metavar="FILE", help="Class names: a text, JSON or CSV file."),
    click.option("--size", type=int, metavar="PX", help="A checkpoint's input size."),
    click.option("--mean", type=float, nargs=3, metavar="R G B", help="Its mean, from 0 to 1."),
    click.option("--std", type=float, nargs=3, metavar="R G B", help="Its standard deviation."),
    click.option(
        "--resize",
        type=click.Choice(["stretch", "crop"]),
        help="Stretch photos to size, as Android does (the default), or crop them square.",
    ),
)


def model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
