"""From a network and what is known of it to a `Classifier`: the last step for every source."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import default_preprocessing
from mobileflower.models.classifier import Classifier
from mobileflower.models.importing.heads import GuessedActivation
from mobileflower.models.importing.modules import copied, returning_logits
from mobileflower.models.importing.naming import output_labels
from mobileflower.models.options import GivenEnding, ModelOptions, announce, settled

_HALF = (0.5,) * 3


@dataclass(frozen=True)
class Found:
    module: nn.Module
    arch: str
    usual: Preprocessing
    """What is assumed where nothing else is known."""
    saved: dict[str, Any] = field(default_factory=dict)
    """The fields of `Preprocessing` that came with the weights."""
    labels: Sequence[str] = ()
    ending: GivenEnding | None = None
    averaged: bool = False
    rescaled: bool = False
    """Whether it was trained behind torchvision's `transform_input`, which `module` lacks."""


def from_module(given: nn.Module, options: ModelOptions) -> Found:
    module, arch = copied(given), options.get("arch")
    known = getattr(module, "pretrained_cfg", {})
    name = arch or (f"timm:{known['architecture']}" if known else type(module).__name__)
    if arch:
        usual = default_preprocessing(arch)
    elif known:
        usual = Preprocessing(known["input_size"][-1], known["mean"], known["std"])
    else:
        usual = Preprocessing(299 if name == "Inception3" else 224)
    rescaled = False
    if getattr(module, "transform_input", False):
        usual = replace(usual, mean=Preprocessing.mean, std=Preprocessing.std)
        # As preprocessing it costs nothing, whereas our graph can't take the channels apart.
        if rescaled := _is_imagenets(settled(usual, {}, options)[0]):
            vars(module)["transform_input"] = False
    return Found(module, name, usual, rescaled=rescaled)


def adopt(found: Found, classes: Sequence[str], options: ModelOptions) -> Classifier:
    preprocessing, assumed = _preprocessing(found, options)
    module, outputs, ending = returning_logits(found.module, found.arch, preprocessing)
    ending = options.get("ending") or ending or found.ending or "softmax"
    labels = output_labels(outputs, options.get("labels"), found.labels, classes)
    what = found.arch + "'s averaged weights" * found.averaged
    if outputs == 1:
        what, ending = f"{what}, whose one output is the chance of {labels[1]!r}", "softmax"
    elif ending == "sigmoid":
        what += ", which gives each label its own chance"
    if any(isinstance(layer, GuessedActivation) for layer in module.modules()):
        what += f", whose head is taken to have --activation {options.get('activation') or 'relu'}"
        assumed |= frozenset() if options.get("activation") else {"activation"}
    announce(what, preprocessing, assumed)
    return Classifier(module, found.arch, labels, preprocessing, ending=ending, assumed=assumed)


def _preprocessing(found: Found, options: ModelOptions) -> tuple[Preprocessing, frozenset[str]]:
    usual, saved = found.usual, found.saved
    stem = next((layer for layer in found.module.modules() if isinstance(layer, nn.Conv2d)), None)
    # A module may turn colour into grey itself, or the reverse, so the user has the last word.
    if (options.get("channels") or (stem and stem.in_channels == 1 and "grey")) == "grey":
        mean, std = ((round(fmean(values), 3),) * 3 for values in (usual.mean, usual.std))
        usual, saved = replace(usual, mean=mean, std=std), saved | {"channels": "grey"}
    preprocessing, assumed = settled(usual, saved, options)
    if preprocessing.channels == "grey" and len({*preprocessing.mean}) > 1:
        raise InputError(f"{found.arch} takes grey photos. Give --mean one value, three times.")
    if found.rescaled and _is_imagenets(preprocessing):
        preprocessing = replace(preprocessing, mean=_HALF, std=_HALF)
    return preprocessing, assumed


def _is_imagenets(preprocessing: Preprocessing) -> bool:
    return (preprocessing.mean, preprocessing.std) == (Preprocessing.mean, Preprocessing.std)
