"""Turning a trained student into a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mobileflower.data.splits import balanced_sample
from mobileflower.folders import publishing
from mobileflower.models.classifier import Classifier
from mobileflower.models.runs import KIND, save_run
from mobileflower.training.trainer import Trainer

# Export calibrates on the first half, and chooses among recovery steps on the rest.
_CALIBRATION_PHOTOS = 256


def with_photos(student: Classifier, trainer: Trainer) -> Classifier:
    parts, teacher = trainer.parts, trainer.teacher
    seen = frozenset(photo.digest() for photo in parts.taught + parts.validation.photos)
    return replace(
        student,
        calibration=balanced_sample(parts.train, _CALIBRATION_PHOTOS, trainer.seed),
        held_out=parts.held_out or None,
        trained_on=seen | teacher.classifier.trained_on if teacher else seen,
    )


@contextmanager
def publishing_run(student: Classifier, trainer: Trainer) -> Iterator[Path]:
    """Yield the run's scratch folder, for records and pictures. Checkpoints go afterwards."""
    with publishing(trainer.checkpoints.out, KIND) as folder:
        save_run(with_photos(student, trainer), folder)
        yield folder
    trainer.checkpoints.clear()
