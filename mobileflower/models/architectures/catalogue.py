"""The architectures that `--arch` names, and their pretrained weights."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing, Resize
from mobileflower.errors import InputError
from mobileflower.models.architectures.backbones import RESCALING, from_timm, from_torchvision
from mobileflower.models.architectures.cadnet import CadNet
from mobileflower.models.architectures.scda import Scda


@dataclass(frozen=True)
class Architecture:
    backbone: str
    """`timm:NAME` or `torchvision:NAME`."""
    size: int = 224
    around: Callable[[nn.Module, int], nn.Module] | None = None
    """Builds the network from its backbone and the number of classes."""
    resize: Resize = "stretch"


ARCHITECTURES = {
    "shufflenet_v2": Architecture("torchvision:shufflenet_v2_x1_0"),
    "mobilenet_v2": Architecture("timm:mobilenetv2_100.ra_in1k"),
    "mobilenet_v3_small": Architecture("timm:mobilenetv3_small_100.lamb_in1k"),
    "mobilenet_v3_large": Architecture("timm:mobilenetv3_large_100.ra_in1k"),
    "mobilenet_v4_small": Architecture("timm:mobilenetv4_conv_small.e2400_r224_in1k"),
    "efficientnet_b0": Architecture("timm:efficientnet_b0.ra_in1k"),
    "cadnet": Architecture("timm:resnet50.a1_in1k", 299, CadNet),
    "cadnet_b3": Architecture("timm:efficientnet_b3.ra2_in1k", 299, CadNet),
    "cadnet_student": Architecture("timm:efficientnet_b0.ra_in1k", 299, CadNet),
    "scda": Architecture("timm:vgg16.tv_in1k", 224, Scda, "crop"),
    "convnext_tiny": Architecture("timm:convnext_tiny.fb_in22k", 160),
    "dinov2_small": Architecture("timm:vit_small_patch14_dinov2.lvd142m", 168),
}


def build(
    arch: str,
    classes: int,
    pretrained: bool = False,
    weights: Path | None = None,
    size: int | None = None,
) -> nn.Module:
    """The network in eval mode, with `classes` outputs.

    Its backbone starts from the `weights` file, else from downloaded weights if `pretrained`,
    else at random. `size` matters only to networks built for one input size, such as ViTs.
    """
    entry = _architecture(arch)
    library, _, name = entry.backbone.partition(":")
    if library == "torchvision":
        return from_torchvision(name, classes, pretrained, weights).eval()
    size = size or default_preprocessing(arch).size
    module = from_timm(name, 0 if entry.around else classes, pretrained, weights, size)
    return (entry.around(module, classes) if entry.around else module).eval()


def default_preprocessing(arch: str) -> Preprocessing:
    """The size and normalisation that the architecture's pretrained weights expect."""
    entry = _architecture(arch)
    library, _, name = entry.backbone.partition(":")
    if library == "torchvision":
        from torchvision.models import get_model_weights

        published = get_model_weights(name).DEFAULT.transforms()
        if name in RESCALING:
            # Only when it downloads them does torchvision make these two rescale their own input.
            return Preprocessing(published.crop_size[0], (0.5,) * 3, (0.5,) * 3)
        return Preprocessing(published.crop_size[0], tuple(published.mean), tuple(published.std))
    from timm.models import get_pretrained_cfg

    known = get_pretrained_cfg(name)
    if known is None:
        return Preprocessing(entry.size)
    size = entry.size if arch in ARCHITECTURES else known.input_size[-1]
    return Preprocessing(size, tuple(known.mean), tuple(known.std), entry.resize)


def rescales(arch: str) -> bool:
    """Whether its pretrained copy rescales ImageNet's normalisation, which ours leaves out."""
    return arch.removeprefix("torchvision:") in RESCALING


def is_architecture(name: str) -> bool:
    """As opposed to a path, where an option takes either."""
    return name in ARCHITECTURES or name.startswith(("timm:", "torchvision:"))


def any_size(arch: str) -> bool:
    """Whether one built network is known to take photos of several sizes."""
    return arch in ARCHITECTURES and "vit_" not in ARCHITECTURES[arch].backbone


def head_of(module: nn.Module) -> nn.Linear:
    """The linear layer that gives the logits."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    named = module.get_classifier() if hasattr(module, "get_classifier") else layers[-1]  # type: ignore[operator]
    if not isinstance(named, nn.Linear):
        raise InputError(
            f"{type(module).__name__} doesn't end in one linear layer, which training needs. "
            "Choose another --arch."
        )
    return named


def _architecture(arch: str) -> Architecture:
    if arch in ARCHITECTURES:
        return ARCHITECTURES[arch]
    library, _, name = arch.partition(":")
    if library == "timm":
        import timm

        known = [*timm.list_models(), *timm.list_models(include_tags=True)]
    elif library == "torchvision":
        from torchvision import models

        known = models.list_models(models)
    else:
        raise InputError(
            f"There is no architecture {arch!r}. Choose {', '.join(ARCHITECTURES)}, timm:NAME "
            "or torchvision:NAME."
        )
    if name not in known:
        close = get_close_matches(name, known, 1)
        advice = f"Try {library}:{close[0]}." if close else f"See {library}'s list_models()."
        raise InputError(f"{library} has no classifier {name!r}. {advice}")
    return Architecture(arch)
