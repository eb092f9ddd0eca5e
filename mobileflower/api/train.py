"""Train a classifier on a folder of photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mobileflower import progress
from mobileflower.errors import InputError
from mobileflower.scoring.metrics import Scores
from mobileflower.training.curves import draw_curves
from mobileflower.training.features import backbone_digest
from mobileflower.training.hardware import best_hardware
from mobileflower.training.loop import Epoch
from mobileflower.training.partition import partition
from mobileflower.training.plan import make_plan
from mobileflower.training.publish import publishing_run
from mobileflower.training.resuming import claiming_run, description_of
from mobileflower.training.trainer import HeldOut, Trainer


@dataclass(frozen=True)
class TrainResult:
    run: Path
    arch: str
    recipe: str
    teacher: str | None
    size: int
    seed: int
    data: str
    classes: int
    class_counts: dict[str, int]
    """Each class's name and its number of photos."""
    photos: dict[str, int]
    """How many there were for each purpose, and how many were skipped as broken."""
    parameters: int
    trainable_parameters: int
    validation: dict[str, Scores]
    """Each candidate's scores, with the teacher's and the blend's for comparison."""
    chosen: str
    held_out: HeldOut | None
    """The chosen candidate's, on photos that played no part in training or in choosing it."""
    history: list[Epoch]


def train(
    data: str | Path,
    out: str | Path,
    *,
    arch: str | None = None,
    recipe: str | None = None,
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
    unlabelled: str | Path | None = None,
    others: str | Path | None = None,
    split: Sequence[float] | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> TrainResult:
    """Train on `data` and write a run folder to `out`. None leaves a setting to the recipe.

    `teacher` is a run folder, an architecture or "none". `split` gives the shares of training,
    validation and held-out photos, and replaces the dataset's own splits. `others` are photos
    that should get "none of these".
    """
    out = Path(out).expanduser()
    plan = make_plan(
        arch,
        recipe,
        size=size,
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        weights=weights,
        from_scratch=from_scratch,
        teacher=teacher,
        teacher_weights=teacher_weights,
        temperature=temperature,
        alpha=alpha,
        live_teacher=live_teacher,
        guide=guide,
    )
    if unlabelled and not plan.recipe.distillation:
        raise InputError("--unlabelled photos need a teacher. Pass --recipe distill, or drop them.")
    inputs = (
        data,
        unlabelled,
        others,
        weights,
        teacher_weights,
        *map(description_of, (teacher, guide)),
    )

    with claiming_run(out, resume, overwrite, inputs), best_hardware() as hardware:
        parts = partition(data, split, seed, unlabelled, others)
        if epochs is None:
            plan = plan.lengthened_for(len(parts.taught))
        student = plan.student(parts.classes, seed)
        progress.note(
            f"Training {student.arch} with the {plan.name} recipe on {len(parts.train):,} photos, "
            f"on {hardware}."
        )
        settings = {
            "options": repr((plan.recipe, plan.preprocessing, seed)),
            "starting weights": backbone_digest(student.module),
        }
        trainer = Trainer.begin(plan, parts, seed, hardware, out, resume, settings)
        student, plan, outcome = trainer.best_of(student, plan)
        student, parts = trainer.finished(student, outcome.answers), trainer.parts
        tutor = plan.recipe.distillation and trainer.teacher

        result = TrainResult(
            out,
            student.arch,
            plan.name,
            tutor.classifier.arch if tutor else None,
            student.preprocessing.size,
            seed,
            parts.name,
            len(parts.classes),
            parts.class_counts(),
            parts.counts(),
            sum(parameter.numel() for parameter in student.module.parameters()),
            outcome.trainable_parameters,
            outcome.validation,
            outcome.chosen,
            trainer.held_out(student),
            outcome.history,
        )
        if hardware.leads:
            with publishing_run(student, trainer, "training.json", result) as folder:
                draw_curves(outcome.history, folder / "curves.png")
    return result
