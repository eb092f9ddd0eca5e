"""The other settings that people usually train with."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.model import Model
from mobileflower.models.options import as_options

type Normalisation = tuple[tuple[float, ...], tuple[float, ...]]

IMAGENET: Normalisation = Preprocessing.mean, Preprocessing.std
_HALF: Normalisation = (0.5,) * 3, (0.5,) * 3
_UNIT: Normalisation = (0.0,) * 3, (1.0,) * 3
_RAW: Normalisation = (0.0,) * 3, (0.003922,) * 3
_GREY: Normalisation = (0.449,) * 3, (0.226,) * 3
_MNIST: Normalisation = (0.1307,) * 3, (0.3081,) * 3
_CAFFE: Normalisation = (0.4076, 0.458, 0.485), _RAW[1]
_IMAGENET_REVERSED: Normalisation = IMAGENET[0][::-1], IMAGENET[1][::-1]
_SIZES = (32, 48, 64, 96, 112, 128, 160, 192, 224, 256, 299, 384, 448)
# A model does better at any size that is a good step nearer its own.
_STEPS = (5 / 7, 4 / 3)


@dataclass(frozen=True)
class Setting:
    preprocessing: Preprocessing
    activation: str | None = None
    """For a head's guessed activations. None leaves them as they are."""

    def of(self, model: Model) -> Model:
        changes: dict[str, Any] = {"preprocessing": self.preprocessing}
        if self.activation:
            from mobileflower.models.importing.heads import use_activation

            changes["module"] = use_activation(
                copy.deepcopy(vars(model)["module"]), self.activation
            )
        return replace(model, **changes)  # type: ignore[type-var]

    def changes(self, model: Model) -> set[str]:
        now, then = as_options(model.preprocessing), as_options(self.preprocessing)
        changed = {name for name in then if then[name] != now[name]}
        return changed | ({"activation"} if self.activation else set())

    def options(self, model: Model) -> str:
        """What to type to get from the model's settings to these."""
        typed = as_options(self.preprocessing) | {"activation": f"--activation {self.activation}"}
        return " ".join(text for name, text in typed.items() if name in self.changes(model))


def colourings(current: Preprocessing, doubted: frozenset[str]) -> list[Preprocessing]:
    """Every usual normalisation in either order of channels, as far as those are `doubted`."""
    if current.channels == "grey":
        choices = [("grey", each) for each in (_GREY, _HALF, _UNIT, _RAW, _MNIST)]
    else:
        usual = (IMAGENET, _HALF, _UNIT, _RAW)
        choices = [("rgb", each) for each in usual]
        choices += [("bgr", each) for each in (*usual, _IMAGENET_REVERSED, _CAFFE)]
    found = []
    for channels, (mean, std) in choices:
        changes: dict[str, Any] = {"channels": channels} if "channels" in doubted else {}
        if doubted >= {"mean", "std"}:
            changes |= {"mean": mean, "std": std}
        found.append(replace(current, **changes))
    return [each for each in dict.fromkeys(found) if each != current]


def neighbours(setting: Setting, doubted: frozenset[str], *, thorough: bool) -> list[Setting]:
    """Unless `thorough`, only those few from which a model that mostly works could differ."""
    current = setting.preprocessing
    found = colourings(current, doubted)
    if not thorough:
        own, near = (current.mean, current.std), (IMAGENET, _GREY, _HALF, _UNIT)
        found = [
            each
            for each in found
            if (each.mean, each.std) in (near if each.channels == current.channels else (own,))
        ]
    if "size" in doubted:
        nearest = (min(_SIZES, key=lambda size: abs(size - step * current.size)) for step in _STEPS)
        sizes = _SIZES if thorough else dict.fromkeys(nearest)
        found += [replace(current, size=size) for size in sizes if size != current.size]
    settings = [replace(setting, preprocessing=each) for each in found]
    if "activation" in doubted and not setting.activation:
        names = ("none", "gelu", "tanh", "sigmoid") if thorough else ("none",)
        settings += [replace(setting, activation=name) for name in names]
    return settings
