"""Turning a trained student into a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mobileflower.data.duplicates.seen import marks_of
from mobileflower.data.photos.decoding import load_pixels, open_photo
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.data.splits import balanced_sample
from mobileflower.folders import publishing, write_json
from mobileflower.models.classifier import Classifier
from mobileflower.models.runs import KIND, save_run
from mobileflower.scoring import drawing
from mobileflower.training.trainer import Trainer

# Export calibrates on the first half, and chooses among recovery steps on the rest.
_CALIBRATION_PHOTOS = 256


def calibration_photos(trainer: Trainer, count: int = _CALIBRATION_PHOTOS) -> PhotoSet:
    return balanced_sample(trainer.parts.train, count, trainer.seed)


def _with_photos(student: Classifier, trainer: Trainer) -> Classifier:
    parts, teacher = trainer.parts, trainer.teacher
    seen = marks_of(parts.taught + parts.validation.photos + parts.others)
    return replace(
        student,
        calibration=calibration_photos(trainer),
        held_out=parts.held_out or None,
        trained_on=seen | teacher.classifier.trained_on if teacher else seen,
    )


@contextmanager
def publishing_run(student: Classifier, trainer: Trainer, name: str, result: Any) -> Iterator[Path]:
    """Write the run, with `result` as the file `name`. Yields its draft folder, for pictures."""
    with publishing(trainer.checkpoints.out, KIND) as folder:
        save_run(_with_photos(student, trainer), folder)
        write_json(folder / name, {k: v for k, v in asdict(result).items() if k != "run"})
        if trainer.parts.held_out:
            _draw_example(student, trainer.parts.held_out, folder / "example.jpg")
        yield folder
    trainer.checkpoints.clear()


def _draw_example(student: Classifier, photos: PhotoSet, path: Path) -> None:
    """A held-out photo, under its true and its predicted label."""
    photo = photos.photos[0]
    assert photo.label is not None
    (scores,) = student.probabilities(load_pixels([photo], student.preprocessing))
    captions = [
        f"Predicted: {student.labels[scores.argmax()]}  {scores.max():.1%}",
        f"True: {student.labels[photo.label]}",
    ]
    image = drawing.reduced(open_photo(photo, student.preprocessing.size))
    drawing.picture(image, captions, student.preprocessing).save(path)
