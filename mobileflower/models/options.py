"""What a user can say about a model that its file doesn't."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from mobileflower.data.photos.preprocessing import Preprocessing, Resize

if TYPE_CHECKING:
    from torch import nn

type ModelSource = str | Path | nn.Module | None
"""What a command takes as MODEL. None is the built-in model."""


class ModelOptions(TypedDict, total=False):
    arch: str | None
    labels: str | Path | Sequence[str] | None
    size: int | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    resize: Resize | None


def given_options(options: ModelOptions) -> dict[str, Any]:
    """Those that the user set. A misspelt one is refused, as any other keyword would be."""
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in options.items() if value is not None}


def preprocessing_overrides(options: ModelOptions) -> dict[str, Any]:
    """The fields of `Preprocessing` that the user set, checked before any work."""
    overrides: dict[str, Any] = {
        name: tuple(value) if name in ("mean", "std") else value
        for name, value in given_options(options).items()
        if name in Preprocessing.__dataclass_fields__
    }
    Preprocessing(**overrides)
    return overrides
