"""timm's and torchvision's published ImageNet models, by name."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.architectures.backbones import downloading
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import (
    ARCHITECTURES,
    default_preprocessing,
    rescales,
)
from mobileflower.models.importing.adopting import Found


def published_name(model: object, arch: str | None) -> str | None:
    """`LIBRARY:NAME`, if that is what the arguments mean. A path that exists wins."""
    if model is None:
        entry = ARCHITECTURES.get(arch or "")
        return entry.backbone if entry and not entry.around else arch
    text = str(model).replace("\\", "/")
    if Path(text).expanduser().exists():
        return None
    for prefix in ("timm:", "timm/", "hf-hub:timm/", "hf_hub:timm/"):
        if text.startswith(prefix):
            return f"timm:{text.removeprefix(prefix)}"
    if text.startswith("torchvision:"):
        return text
    if "/" in text or Path(text).suffix in (".pt", ".pth", ".ckpt", ".safetensors"):
        return None
    import timm

    return f"timm:{text}" if timm.is_model(text) else None


def published(arch: str, overrides: dict[str, Any]) -> Found:
    own = default_preprocessing(arch)
    library, _, name = arch.partition(":")
    if not name:
        raise InputError(f"{arch} has no published weights. Train it: mobileflower train DATA.")
    load = _from_timm if library == "timm" else _from_torchvision
    with downloading(arch, "give that file as MODEL"), Uninitialised():
        module, labels = load(name, replace(own, **overrides))
    if rescales(arch):
        vars(module)["transform_input"] = False
    return Found(module.eval(), arch, own, asdict(own), labels, rescaled=rescales(arch))


def _from_timm(name: str, preprocessing: Preprocessing) -> tuple[nn.Module, list[str]]:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    known = timm.get_pretrained_cfg(name)
    if not (known and known.has_weights and known.num_classes):
        raise InputError(f"timm has no classifier weights for {name}. Give a checkpoint as MODEL.")
    options: dict[str, Any] = {"img_size": preprocessing.shape} if known.fixed_input_size else {}
    module = timm.create_model(name, pretrained=True, **options)
    if subset := infer_imagenet_subset(module):
        names = ImageNetInfo(subset).label_descriptions(detailed=False)
        return module, [synonyms.partition(",")[0] for synonyms in names]
    return module, [str(number) for number in range(known.num_classes)]


def _from_torchvision(name: str, preprocessing: Preprocessing) -> tuple[nn.Module, list[str]]:
    from torchvision import models

    weights = models.get_model_weights(name).DEFAULT
    return models.get_model(name, weights=weights, progress=False), weights.meta["categories"]
