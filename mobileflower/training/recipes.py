"""The recipes, as data: which layers train, for how long, on which views and from whom."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mobileflower.training.lessons.augmentation import Augmentation


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one optimiser. Its result is a candidate of this name."""

    name: str
    epochs: int
    learning_rate: float
    batch: int
    schedule: Literal["constant", "cosine", "one_cycle"] = "constant"
    """A constant rate keeps the epoch of least validation loss; the others keep the last."""
    weight_decay: float = 0.0
    patience: int | None = None
    """Stop after this many epochs without a better validation loss."""
    trains: Literal["head", "all_but_batchnorm", "all"] = "all"
    relative: bool = False
    """Each layer's rate follows the size of its weights, which varies tenfold among backbones."""
    growing: bool = False
    """Early epochs see smaller views, which cost less."""


@dataclass(frozen=True)
class Distillation:
    teacher: str
    temperature: float
    alpha: float
    """The weight of the teacher's softened answers; the labels get the rest."""
    feature_weight: float = 0.0
    live: bool = False
    """Run the teacher on every view, rather than once on each whole photo."""
    weights: Path | None = None


@dataclass(frozen=True)
class Recipe:
    arch: str
    """Used when the user names none."""
    head: Phase | None
    """Fitted first, to features that are computed once."""
    phases: tuple[Phase, ...] = ()
    augmentation: Augmentation = field(default_factory=Augmentation)
    distillation: Distillation | None = None
    guide: str | None = None
    """A CNN whose feature maps the student imitates."""
    size: int | None = None
    chooses_by: Literal["top1", "log_loss"] = "top1"


HEAD = Phase("frozen head", 300, 1e-3, 64, patience=5)

RECIPES = {
    "head": Recipe("mobilenet_v2", HEAD),
    "full": Recipe("shufflenet_v2", None, (Phase("fine-tuned", 20, 1e-3, 64),)),
    "finetune": Recipe(
        "efficientnet_b0",
        None,
        (
            Phase("frozen head", 3, 3e-3, 32, trains="head"),
            Phase("fine-tuned", 8, 1e-4, 32, patience=3, trains="all_but_batchnorm"),
        ),
        Augmentation(smallest_crop=0.7, flip=True, degrees=20),
        chooses_by="log_loss",
    ),
    "cadnet": Recipe(
        "cadnet_student",
        HEAD,
        (Phase("fine-tuned", 100, 1e-4, 32, "cosine"),),
        Augmentation(smallest_crop=0.5, flip=True, degrees=20, jitter=0.2, mixup=0.2, cutmix=1),
        Distillation("timm:resnet101.a1h_in1k", temperature=4, alpha=0.7, live=True),
        size=299,
    ),
    "distill": Recipe(
        "mobilenet_v4_small",
        HEAD,
        (
            Phase(
                "distilled",
                15,
                1.5e-3,
                32,
                "one_cycle",
                weight_decay=0.05,
                relative=True,
                growing=True,
            ),
        ),
        Augmentation(smallest_crop=0.3, flip=True, jitter=0.15),
        Distillation("dinov2_small", temperature=2, alpha=0.5, feature_weight=16),
        size=160,
    ),
}
