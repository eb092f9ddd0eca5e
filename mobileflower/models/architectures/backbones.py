"""Networks from timm and torchvision, with downloaded, local or random weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mobileflower.errors import InputError, MissingError
from mobileflower.models.importing.checkpoints import read_checkpoint


def from_timm(
    name: str, classes: int, pretrained: bool, weights: Path | None, size: int
) -> nn.Module:
    import timm

    known = timm.models.get_pretrained_cfg(name)
    options: dict[str, Any] = {"num_classes": classes}
    if known and known.fixed_input_size:
        options["img_size"] = size
    if weights:
        state = read_checkpoint(weights).weights
        # timm keeps the file's head only if it believes that the class counts agree.
        overlay = {"state_dict": dict(state), "num_classes": -1}
        with _fitting(weights, name):
            module = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
            # timm would leave the layers that the file lacks at random, with only a log line.
            head = vars(module)["pretrained_cfg"]["classifier"]
            for key, _ in module.named_parameters():
                if key not in state and not key.startswith(head):
                    raise KeyError(key)
        return module
    if not pretrained:
        return timm.create_model(name, **options)
    with _downloading(name):
        return timm.create_model(name, True, **options)


def from_torchvision(name: str, classes: int, pretrained: bool, weights: Path | None) -> nn.Module:
    from torchvision import models

    from mobileflower.models.architectures.shufflenet import use_interleaving_units

    module: nn.Module = models.get_model(name, num_classes=classes)
    use_interleaving_units(module)
    if weights:
        with _fitting(weights, name):
            _load_backbone(module, read_checkpoint(weights).weights)
    elif pretrained:
        with _downloading(name):
            published = models.get_model_weights(name).DEFAULT
            _load_backbone(module, published.get_state_dict(progress=False, check_hash=True))
    return module


def _load_backbone(module: nn.Module, state: dict[str, torch.Tensor]) -> None:
    """Load every tensor but the head's, which is the last layer and keeps its fresh start."""
    fresh = module.state_dict()
    head = next(reversed(fresh)).rpartition(".")[0]
    kept = {key: fresh[key] for key in (f"{head}.weight", f"{head}.bias") if key in fresh}
    module.load_state_dict({**state, **kept})


@contextmanager
def _fitting(weights: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"{weights} doesn't hold weights for {name}. Give that network's state dict, or name "
            "the file's own network with --arch timm:NAME or torchvision:NAME."
        ) from error


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each hub client has its own family of errors.
        raise MissingError(
            f"Can't download pretrained weights for {name}. Connect to the network, or download "
            "them elsewhere and pass the file with --weights (for a teacher, --teacher-weights)."
        ) from error
