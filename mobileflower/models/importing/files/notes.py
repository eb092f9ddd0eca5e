"""What training scripts save beside the weights: class names, input size, mean and the like."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from mobileflower.data.photos.preprocessing import SIZES
from mobileflower.models.importing.files.unpickling import Inert, plain

# Each in order of preference. Photos are resized and then cropped, so the crop is the input.
_SIZES = ("val_crop_size", "crop_size", "img_size", "image_size", "imgsz", "im_size", "input_size")
_SIZES_ANYWHERE = (
    "CenterCrop",
    "RandomResizedCropGPU",
    "RandomResizedCrop",
    "RandomCrop",
    "Resize",
)
_NORMALISATION = ("", "img_", "image_", "norm_", "normalize_", "normalization_", "pixel_")
_CHANNELS = ("channel_order", "channels", "color_mode", "color_space", "input_space")
_CLASSES = (
    *("class_to_idx", "idx_to_class", "id2label", "label2id", "idx_to_label", "label_to_idx"),
    *("class_names", "label_names", "classes", "labels", "names", "categories"),
)
_ARCHES = ("arch", "architecture", "model_name", "model", "backbone")
# Settings lie at the top, in `args`, or in a section of a configuration. Deeper, a "mean" or a
# "size" is more likely something else's.
_DEEPEST = 3


@dataclass(frozen=True)
class Notes:
    classes: tuple[str, ...] = ()
    arch: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """Fields of `Preprocessing`."""


def places_in(content: Any) -> Iterator[tuple[int, dict[Any, Any]]]:
    """Every dict and object with its depth, the shallowest first."""
    queue, seen = deque([(0, content)]), set()
    while queue:
        depth, value = queue.popleft()
        if not isinstance(value, dict | list | tuple) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            yield depth, value
        members = value.values() if isinstance(value, dict) else value
        listed = value.listed if isinstance(value, Inert) else ()
        queue.extend((depth + 1, member) for member in (*members, *listed))


def notes_in(content: Any, weights: Mapping[str, torch.Tensor]) -> Notes:
    everywhere = list(places_in(content))
    near = [place for depth, place in everywhere if depth <= _DEEPEST]

    def saved(keys: Sequence[str]) -> Iterator[Any]:
        return (plain(place[key]) for key in keys for place in near if key in place)

    def objects(name: str) -> list[dict[Any, Any]]:
        """torchvision's and fastai's transforms, if they were pickled too."""
        return [place for _, place in everywhere if type(place).__name__ == name]

    # Tutorials also save "input_size" for the number of features that the head takes.
    features = [tensor.shape[1] for tensor in weights.values() if tensor.ndim == 2]
    sizes = list(saved(_SIZES[:-1]))
    sizes += [size for size in saved(_SIZES[-1:]) if size not in features]
    sizes += [_size_of(each) for name in _SIZES_ANYWHERE for each in objects(name)]
    buffers = {key.rpartition(".")[2]: tensor for key, tensor in weights.items()}
    normalisations = (
        _normalisation(plain(place.get(f"{prefix}mean")), plain(place.get(f"{prefix}std")))
        for place in (buffers, *near, *objects("Normalize"))
        for prefix in _NORMALISATION
    )
    settings = _first(map(_shape, sizes), {}) | _first(normalisations, {})
    if any(str(order).lower() == "bgr" for order in saved(_CHANNELS) if isinstance(order, str)):
        settings["channels"] = "bgr"
    if objects("CenterCrop") or any(each.get("method") == "crop" for each in objects("Resize")):
        settings["resize"] = "crop"
    vocabularies = (plain(each) for each in objects("CategoryMap"))
    classes = _first(map(_classes, (*saved(_CLASSES), *vocabularies)), ())
    return Notes(classes, _first((n for n in saved(_ARCHES) if isinstance(n, str)), None), settings)


def _first(values: Iterator[Any], default: Any) -> Any:
    return next(filter(None, values), default)


def _size_of(transform: dict[Any, Any]) -> Any:
    size = plain(transform.get("size"))
    # fastai keeps the size of a transform of single photos as Pillow does, width first.
    turned = (
        type(transform).__module__.startswith("fastai") and "GPU" not in type(transform).__name__
    )
    return size[::-1] if turned and isinstance(size, list) else size


def _shape(size: Any) -> dict[str, int]:
    """From 224, [224, 160], [3, 224, 160] or [224, 160, 3]."""
    sides = size if isinstance(size, list) else [size]
    if not all(type(side) is int for side in sides):
        return {}
    sides = [side for side in sides if side > 3]
    if len(sides) not in (1, 2) or not all(side in SIZES for side in sides):
        return {}
    return {"size": sides[0], "width": sides[-1]}


def _normalisation(mean: Any, std: Any) -> dict[str, tuple[float, ...]]:
    for values in (mean, std):
        # A bare number is more likely a score's mean.
        if not isinstance(values, list) or len(values) not in (1, 3):
            return {}
        if not all(isinstance(value, int | float) and 0 <= value <= 255 for value in values):
            return {}
    if not all(std):
        return {}
    scale = 255 if max(*mean, *std) > 1 else 1
    return {
        name: tuple(float(f"{value / scale:.6g}") for value in values * (3 // len(values)))
        for name, values in (("mean", mean), ("std", std))
    }


def _classes(names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        if all(type(index) is int for index in names.values()):
            names = {index: name for name, index in names.items()}
        by_index = {str(index): name for index, name in names.items()}
        names = [by_index.get(str(index)) for index in range(len(names))]
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return tuple(names)
    return ()
