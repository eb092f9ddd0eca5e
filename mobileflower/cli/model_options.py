"""The options that describe a checkpoint, for the commands that take one as MODEL."""

import re
from collections.abc import Callable
from typing import Any

import click

_ACTIVATIONS = ["relu", "leaky_relu", "gelu", "silu", "hardswish", "tanh", "sigmoid", "none"]


def _size(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[x×X](\d+))?", text)):
        raise ValueError(
            f"{text!r} isn't a size such as 224, or a height and width such as 96x128."
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


_OPTIONS = (
    click.option("--arch", help="A checkpoint's architecture, if it isn't recognised."),
    click.option("--labels", metavar="FILE", help="Class names: a text, JSON, YAML or CSV file."),
    click.option("--size", type=_size, metavar="PX", help="Its input size, or HEIGHTxWIDTH."),
    click.option("--mean", type=float, nargs=3, metavar="R G B", help="Its mean, from 0 to 1."),
    click.option("--std", type=float, nargs=3, metavar="R G B", help="Its standard deviation."),
    click.option(
        "--channels",
        type=click.Choice(["rgb", "bgr", "grey"]),
        help="What it was trained on. OpenCV reads bgr. --mean and --std follow this order.",
    ),
    click.option(
        "--resize",
        type=click.Choice(["stretch", "crop"]),
        help="Stretch photos to size, as Android does (the default), or crop them to its shape.",
    ),
    click.option(
        "--ending",
        type=click.Choice(["softmax", "sigmoid"]),
        help="sigmoid, if it was trained to give a photo several labels at once.",
    ),
    click.option(
        "--activation",
        type=click.Choice(_ACTIVATIONS),
        help="What lies between the layers of a deeper head. The default is relu.",
    ),
)


def model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
