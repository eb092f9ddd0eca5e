"""What a user can say about a model that its file doesn't."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Channels, Preprocessing, Resize
from mobileflower.errors import InputError

if TYPE_CHECKING:
    from torch import nn

type ModelSource = str | Path | nn.Module | None
"""What a command takes as MODEL. None is the built-in model."""
type Labels = str | Path | Sequence[str] | Mapping[int, str] | Mapping[str, int]
"""A label file, the names in the order of the outputs, or a map either way round."""
Activation = Literal["relu", "leaky_relu", "gelu", "silu", "hardswish", "tanh", "sigmoid", "none"]
GivenEnding = Literal["softmax", "sigmoid"]


class ModelOptions(TypedDict, total=False):
    arch: str | None
    labels: Labels | None
    size: int | tuple[int, int] | None
    """The side of a square, or the height and the width."""
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    channels: Channels | None
    resize: Resize | None
    ending: GivenEnding | None
    activation: Activation | None
    """What lies between the layers of a deeper head, which a state dict doesn't record."""


def given_options(options: ModelOptions) -> dict[str, Any]:
    """Those that the user set. A misspelt one is refused, as any other keyword would be."""
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, kind in (("ending", GivenEnding), ("activation", Activation)):
        if name in given and given[name] not in get_args(kind):
            raise InputError(f"--{name} is {given[name]!r}. Choose {', '.join(get_args(kind))}.")
    return given


def preprocessing_overrides(options: ModelOptions) -> dict[str, Any]:
    """The fields of `Preprocessing` that the user set, checked before any work."""
    given = given_options(options)
    overrides = {name: value for name, value in given.items() if name in ("channels", "resize")}
    for name in given.keys() & {"mean", "std"}:
        values = tuple(map(float, np.ravel(given[name])))
        overrides[name] = values * 3 if len(values) == 1 else values
    if "size" in given:
        sides = np.ravel(given["size"]).tolist()
        if len(sides) not in (1, 2) or not all(isinstance(side, int) for side in sides):
            raise InputError(f"--size is {given['size']}. Give a side, or a height and a width.")
        overrides |= {"size": sides[0], "width": sides[-1]}
    Preprocessing(**overrides)
    return overrides


def settled(
    usual: Preprocessing, saved: Mapping[str, Any], options: ModelOptions
) -> tuple[Preprocessing, frozenset[str]]:
    """The user's settings, else the `saved` ones, else the `usual`; and which those last are."""
    stated = {**saved, **preprocessing_overrides(options)}
    if "size" in stated:
        stated.setdefault("width", None)
    return replace(usual, **stated), frozenset({"size", "mean", "std", "channels"} - stated.keys())


def as_options(preprocessing: Preprocessing) -> dict[str, str]:
    """Each setting as it is typed."""
    height, width = preprocessing.shape
    return {
        "size": f"--size {height}" + f"x{width}" * (width != height),
        "mean": "--mean " + " ".join(f"{value:.4g}" for value in preprocessing.mean),
        "std": "--std " + " ".join(f"{value:.4g}" for value in preprocessing.std),
        "channels": f"--channels {preprocessing.channels}",
        "resize": f"--resize {preprocessing.resize}",
    }


def announce(what: str, preprocessing: Preprocessing, assumed: frozenset[str]) -> None:
    """Say which settings a model is used with, and which of them nothing stated."""
    typed = as_options(preprocessing)
    known = " ".join(text for name, text in typed.items() if name not in assumed)
    guessed = " ".join(text for name, text in typed.items() if name in assumed)
    progress.note(f"Using {what}, with {known}" + f", and assuming {guessed}" * bool(guessed) + ".")
