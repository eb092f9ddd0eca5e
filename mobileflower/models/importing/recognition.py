"""Telling which architecture a checkpoint is for."""

import re
from pathlib import Path

from torch import nn

from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import ARCHITECTURES
from mobileflower.models.importing.files.checkpoints import Checkpoint
from mobileflower.models.importing.fitting import Altered, network_with
from mobileflower.models.importing.heads import Mismatch
from mobileflower.models.importing.parts import Parts
from mobileflower.models.importing.twins import likeliest
from mobileflower.models.options import Activation

_OWN_NETWORK = (
    "For a network of your own, pass the nn.Module to mobileflower.export in Python, or give the "
    "file that torch.onnx.export writes."
)


def recognise(checkpoint: Checkpoint, parts: Parts, path: Path, arch: str | None) -> str:
    if arch is None and checkpoint.side_heads and parts.alike == ["timm:inception_v3"]:
        # timm's has the same layers but no side head, and doesn't rescale its input.
        return "torchvision:inception_v3"
    if arch is None:
        candidates = _named(parts.alike, checkpoint.notes.arch or "") or parts.alike
    else:
        # A short name, such as mobilenet_v2, means either library's network.
        candidates = _named(parts.alike, arch) or [arch]
    if not candidates:
        raise InputError(
            f"{path} has keys and shapes of no known timm or torchvision network. Name it with "
            f"--arch timm:NAME or --arch torchvision:NAME. {_OWN_NETWORK}"
        )
    chosen, *others = likeliest(candidates, parts.backbone)
    if others:
        raise InputError(
            f"{path} has the keys and shapes of several networks, which give different answers. "
            f"Say which it was trained as: --arch {' or --arch '.join([chosen, *others[:7]])}."
        )
    return chosen


def fitted(
    checkpoint: Checkpoint, parts: Parts, path: Path, arch: str, size: int, activation: Activation
) -> nn.Module:
    """The network, holding the checkpoint's weights."""
    try:
        return network_with(parts, checkpoint.modules, arch, size, activation)
    except Mismatch as mismatch:
        advice = _OWN_NETWORK if isinstance(mismatch, Altered) else _next_step(parts, arch)
        raise InputError(f"{path} doesn't fit {arch}: {mismatch}. {advice}") from mismatch


def _named(architectures: list[str], name: str) -> list[str]:
    """Those that a name without a library stands for."""

    def plain(arch: str) -> str:
        return re.sub(r"^\w+:|\..*|_(100|x1_0)\b|_", "", arch)

    if ":" in name or (name in ARCHITECTURES and ARCHITECTURES[name].around):
        return []
    meanings = {name, ARCHITECTURES[name].backbone} if name in ARCHITECTURES else {name}
    return [arch for arch in architectures if plain(arch) in map(plain, meanings)]


def _next_step(parts: Parts, tried: str) -> str:
    if not parts.head:
        return "Give the weights of a whole classifier, or train one with --weights."
    if not parts.alike:
        return f"Check --arch, and --size for a transformer. {_OWN_NETWORK}"
    if tried.partition(".")[0] not in parts.alike:
        return f"It looks like --arch {parts.alike[0]}."
    return f"Its head is a custom one. {_OWN_NETWORK}"
