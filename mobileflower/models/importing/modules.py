"""Taking over a user's own `nn.Module`, which stays as it was."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import default_preprocessing


class _Logits(nn.Module):
    """For networks that return their logits in a record, as Hugging Face's do."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.network(photos).logits
        return logits


def adopt(
    given: nn.Module, arch: str | None, overrides: dict[str, Any]
) -> tuple[nn.Module, str, Preprocessing, int]:
    """A float32 copy in eval mode on the CPU, with its name, preprocessing and output count."""
    module = _copied(_unwrapped(given)).to("cpu", torch.float32).eval()
    known = getattr(module, "pretrained_cfg", {})
    name = arch or (f"timm:{known['architecture']}" if known else type(module).__name__)
    if arch:
        preprocessing = default_preprocessing(arch)
    elif known:
        preprocessing = Preprocessing(known["input_size"][-1], known["mean"], known["std"])
    else:
        preprocessing = Preprocessing()
    preprocessing = replace(preprocessing, **overrides)

    last_name, last = list(module.named_modules())[-1]
    if isinstance(last, nn.Softmax) and _are_probabilities(_run(module, name, preprocessing.size)):
        module.set_submodule(last_name, nn.Identity())
    output = _run(module, name, preprocessing.size)
    if hasattr(output, "logits"):
        module, output = _Logits(module).eval(), output.logits
    if not isinstance(output, torch.Tensor) or output.ndim != 2 or output.shape[1] < 2:
        gives = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
        raise InputError(
            f"{name} returns {gives} for one photo. Make it return [1, classes] logits, for two "
            "classes or more."
        )
    if _are_probabilities(output):
        raise InputError(f"{name} returns probabilities. Take its softmax out: export adds one.")
    return module, name, preprocessing, output.shape[1]


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else _unwrapped(compiled)


def _copied(module: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"Can't copy the {type(module).__name__}, so as to leave yours unchanged. Load its "
            "state dict into a new one, and pass that."
        ) from error


def _run(module: nn.Module, name: str, size: int) -> Any:
    photo = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            return module(photo)
    except Exception as error:  # The user's own code may raise anything.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name} fails on a [1, 3, {size}, {size}] input: {cause}. Give the size it takes."
        ) from error


def _are_probabilities(output: Any) -> bool:
    if not isinstance(output, torch.Tensor):
        return False
    return bool(output.min() >= 0 and abs(output.sum() - 1) < 1e-5)
