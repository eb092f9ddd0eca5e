"""Networks from timm and torchvision, with downloaded, local or random weights."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any

import httpx2
from torch import nn

from mobileflower.errors import InputError, MissingError
from mobileflower.models.importing.files.checkpoints import Weights, in_todays_keys, read_checkpoint

RESCALING = ("inception_v3", "googlenet")
"""torchvision's pretrained copies of these turn ImageNet's normalisation into a mean of 0.5."""
_GIVE_WEIGHTS = "pass the file with --weights (for a teacher, --teacher-weights)"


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
    with downloading(name, _GIVE_WEIGHTS):
        return timm.create_model(name, True, **options)


def from_torchvision(name: str, classes: int, pretrained: bool, weights: Path | None) -> nn.Module:
    from torchvision import models

    from mobileflower.models.architectures.shufflenet import use_interleaving_units

    # Their side heads would make them return tuples in training.
    options = {"aux_logits": False, "init_weights": True} if name in RESCALING else {}
    module: nn.Module = models.get_model(name, num_classes=classes, **options)
    use_interleaving_units(module)
    if weights:
        with _fitting(weights, name):
            _load_backbone(module, read_checkpoint(weights).weights)
    elif pretrained:
        with downloading(name, _GIVE_WEIGHTS):
            published = models.get_model_weights(name).DEFAULT
            state = published.get_state_dict(progress=False, check_hash=True)
        _load_backbone(module, state)
    return module


def _load_backbone(module: nn.Module, state: Weights) -> None:
    """Load every tensor but the head's, which is the last layer and keeps its fresh start."""
    # The module's own dict carries the layers' versions, without which MNASNet refuses to load.
    own = module.state_dict()
    head = next(reversed(own)).rpartition(".")[0]
    kept = (f"{head}.weight", f"{head}.bias")
    given = {key: tensor for key, tensor in in_todays_keys(state).items() if key not in kept}
    for key in own.keys() - given.keys():
        if key not in kept and not key.endswith("num_batches_tracked"):
            raise KeyError(key)
    own.update(given)
    module.load_state_dict(own)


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
def downloading(name: str, otherwise: str) -> Iterator[None]:
    """Reports a failed download as one. Any other fault, such as in building, passes through."""
    try:
        yield
    # The hub's and urllib's errors are all OSErrors, but for a connection that breaks midway.
    except (OSError, HTTPException, httpx2.HTTPError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            raise
        raise MissingError(
            f"Can't download pretrained weights for {name}. Connect to the network, or download "
            f"them elsewhere and {otherwise}."
        ) from error
