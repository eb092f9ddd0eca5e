"""From the user's options to a complete, checked description of one training run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import build, default_preprocessing
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.training.recipes import RECIPES, Distillation, Phase, Recipe

_RECIPE_OF = {
    "efficientnet_b0": "finetune",
    "cadnet": "cadnet",
    "cadnet_b3": "cadnet",
    "cadnet_student": "cadnet",
}
_UNTAUGHT = ("cadnet", "cadnet_b3")
# Distillation needs about this many steps, which a small set's default epochs wouldn't give.
_FEWEST_STEPS, _MOST_EPOCHS = 600, 60


@dataclass(frozen=True)
class Plan:
    name: str
    recipe: Recipe
    """With the user's choices in it."""
    preprocessing: Preprocessing
    weights: Path | None = None
    from_scratch: bool = False
    rival: Plan | None = None
    """A quick head that is kept instead if it does better. Only where the user left the choice."""

    def student(self, classes: tuple[str, ...], seed: int) -> Classifier:
        arch, size = self.recipe.arch, self.preprocessing.size
        torch.manual_seed(seed)
        module = build(arch, len(classes), not self.from_scratch, self.weights, size)
        try:
            with torch.no_grad():
                module(normalised(torch.zeros(1, size, size, 3), self.preprocessing))
        except (RuntimeError, AssertionError) as error:
            usual = default_preprocessing(arch).size
            raise InputError(
                f"{arch} can't take {size}-pixel photos. Try --size {usual}."
            ) from error
        return Classifier(module, arch, classes, self.preprocessing)

    def lengthened_for(self, photos: int) -> Plan:
        """With enough epochs for a small set."""
        if self.name != "distill":
            return self
        (phase,) = self.recipe.phases
        needed = min(math.ceil(_FEWEST_STEPS * phase.batch / photos), _MOST_EPOCHS)
        phases = (replace(phase, epochs=max(phase.epochs, needed)),)
        return replace(self, recipe=replace(self.recipe, phases=phases))


def make_plan(
    arch: str | None = None,
    name: str | None = None,
    *,
    size: int | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    weights: str | Path | None = None,
    from_scratch: bool = False,
    teacher: str | Path | None = None,
    teacher_weights: str | Path | None = None,
    temperature: float | None = None,
    alpha: float | None = None,
    live_teacher: bool | None = None,
    guide: str | Path | None = None,
) -> Plan:
    """None leaves a setting to the recipe."""
    left_to_us = not (arch or name or size or weights or from_scratch)
    teacher = str(teacher) if teacher else None
    name = name or _usual_recipe(arch, teacher)
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose {', '.join(RECIPES)}.")
    recipe = RECIPES[name]
    arch = arch or recipe.arch
    positive = {"epochs": epochs, "batch": batch, "learning-rate": learning_rate}
    for option, value in (positive | {"temperature": temperature}).items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{option} is {value}. Give a number above zero.")
    if alpha is not None and not 0 <= alpha <= 1:
        raise InputError(f"--alpha is {alpha}. Give a weight from 0 to 1.")
    if weights and from_scratch:
        raise InputError("--weights and --from-scratch contradict each other. Pass one.")
    if guide and not recipe.phases:
        raise InputError(f"--recipe {name} trains no feature maps to guide. Pass --recipe distill.")

    schedule = _given(epochs=epochs, batch=batch, learning_rate=learning_rate)
    if recipe.phases:
        *earlier, last = recipe.phases
        phases: tuple[Phase, ...] = (
            *(replace(phase, **_given(batch=batch)) for phase in earlier),
            replace(last, **schedule),
        )
        # A head fitted to random features is no start at all.
        recipe = replace(recipe, phases=phases, head=None if from_scratch else recipe.head)
    elif recipe.head:
        recipe = replace(recipe, head=replace(recipe.head, **schedule))

    lesson = _given(teacher=teacher, temperature=temperature, alpha=alpha, live=live_teacher)
    lesson |= _given(weights=_weights_file(teacher_weights))
    recipe = replace(recipe, arch=arch, distillation=_distillation(name, arch, lesson))
    recipe = replace(recipe, guide=str(guide) if guide else None)
    preprocessing = default_preprocessing(arch)
    if size is None and not arch.startswith(("timm:", "torchvision:", "dinov2")):
        size = recipe.size
    preprocessing = replace(preprocessing, **_given(size=size))
    rival = make_plan(name="head") if left_to_us else None
    return Plan(name, recipe, preprocessing, _weights_file(weights), from_scratch, rival)


def _weights_file(given: str | Path | None) -> Path | None:
    if given and not Path(given).expanduser().is_file():
        raise InputError(f"{given} isn't a file of weights. Check the path.")
    return Path(given).expanduser() if given else None


def _usual_recipe(arch: str | None, teacher: str | None) -> str:
    usual = "distill" if not arch or arch.startswith("mobilenet") else _RECIPE_OF.get(arch, "head")
    return "distill" if teacher not in (None, "none") and not RECIPES[usual].distillation else usual


def _distillation(name: str, arch: str, given: dict[str, Any]) -> Distillation | None:
    usual = RECIPES[name].distillation
    teacher = given.get("teacher", "none" if name == "cadnet" and arch in _UNTAUGHT else None)
    if usual and teacher != "none":
        return replace(usual, **given)
    if given and given != {"teacher": "none"}:
        raise InputError(
            f"--recipe {name} has no teacher here, so it can't use the teacher's options. Leave "
            "them out, or pass --recipe distill or cadnet with a --teacher."
        )
    return None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
