"""What a frozen network hands to its head, computed once for each photo."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from inspect import isroutine

import numpy as np
import torch
from torch import nn

from mobileflower import progress
from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.data.photos.sets import Photo
from mobileflower.models.architectures.catalogue import head_of
from mobileflower.models.classifier import normalised
from mobileflower.training.caches.features import FeatureCache, Vector
from mobileflower.training.hardware import Hardware

_SAVED_TOGETHER = 256
_SETTING = int | float | str | tuple


def features_and_logits(module: nn.Module, inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The head's input and output."""
    seen: list[torch.Tensor] = []
    with head_of(module).register_forward_hook(lambda _, given, out: seen.extend((given[0], out))):
        module(inputs)
    return tuple(seen)


@torch.no_grad()
def logits_of(
    module: nn.Module, preprocessing: Preprocessing, batches: Iterable[Pixels], hardware: Hardware
) -> torch.Tensor:
    """In float32. `module` is in eval mode and on the hardware's device."""
    inputs = (normalised(torch.tensor(b, device=hardware.device), preprocessing) for b in batches)
    return torch.cat([module(batch).cpu() for batch in inputs])


def frozen_features(
    module: nn.Module,
    preprocessing: Preprocessing,
    photos: Sequence[Photo],
    hardware: Hardware,
    teacher: bool = False,
) -> torch.Tensor:
    """`[photos, width]`, computed in float32 like the exported model, unless it is a `teacher`."""
    cache = FeatureCache(backbone_digest(module, (preprocessing, hardware.device.type, teacher)))
    digests = [photo.digest() for photo in photos]
    by_digest = dict(zip(digests, photos, strict=True))
    share = list(by_digest)[hardware.rank :: hardware.processes]
    vectors = cache.get(share)
    missing = [digest for digest in share if digest not in vectors]

    hardware.place(module).eval()
    batch = hardware.inference_batch
    batches = pixel_batches([by_digest[digest] for digest in missing], preprocessing, batch)
    starts = progress.track(range(0, len(missing), batch), "Computing features")
    unsaved: dict[str, Vector] = {}
    # One context for all batches, since it keeps the weights that it has cast.
    with torch.no_grad(), hardware.teacher_precision() if teacher else nullcontext():
        for start, pixels in zip(starts, batches, strict=True):
            # Kernels round differently for each batch size, which a cached vector mustn't show.
            full = torch.tensor(
                np.resize(pixels, (batch, *pixels.shape[1:])), device=hardware.device
            )
            inputs = normalised(full, preprocessing)
            rows = features_and_logits(module, inputs)[0].float().cpu().numpy()
            unsaved.update(zip(missing[start : start + batch], rows, strict=False))
            if len(unsaved) >= _SAVED_TOGETHER or start + batch >= len(missing):
                cache.put(unsaved)
                vectors |= unsaved
                unsaved = {}
    module.cpu()

    for others in hardware.gathered(vectors):
        vectors |= others
    rows = np.array([vectors[digest] for digest in digests], np.float32)
    return torch.from_numpy(rows.reshape(len(digests), head_of(module).in_features))


def backbone_digest(module: nn.Module, settings: object = None) -> str:
    """Names `settings`, the layers and the weights, all but the head's."""
    head = {parameter.data_ptr() for parameter in head_of(module).parameters()}
    digest = hashlib.sha256(repr((_layers(module), settings)).encode())
    for name, tensor in module.state_dict().items():
        if tensor.data_ptr() not in head:
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().numpy())
    return digest.hexdigest()[:24]


def _layers(module: nn.Module) -> list[object]:
    """Twins take the same weights, and differ only in a padding, an activation or a flag."""
    head, ignored = head_of(module), ("training", "num_classes")
    return [
        (type(layer).__name__, name, getattr(value, "__name__", value))
        for layer in module.modules()
        if layer is not head
        for name, value in {"": "", **vars(layer)}.items()
        if name not in ignored and (isinstance(value, _SETTING) or isroutine(value))
    ]
