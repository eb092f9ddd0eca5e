"""Successive halving over architectures and input sizes, within a time budget.

Every candidate first gets a new head on its frozen backbone. The best few are then distilled in
a round of equal times. Each later round goes to the best that is still improving, and starts from
its best weights so far. Whatever depends on the clock is written to a journal, so a resumed search
repeats the decisions already made.
"""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch.nn import functional

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.exporting.photo_plan import PhotoPlan, plan_photos
from mobileflower.formats.registry import open_exported
from mobileflower.models.architectures.catalogue import head_of
from mobileflower.models.classifier import Classifier
from mobileflower.scoring.answers import answer_all
from mobileflower.training.caches.pixels import decoded_once, with_room_to_crop
from mobileflower.training.lessons.head import fit_head
from mobileflower.training.lessons.photos import PhotoLesson
from mobileflower.training.plan import Plan
from mobileflower.training.publish import calibration_photos
from mobileflower.training.recipes import HEAD
from mobileflower.training.trainer import Trainer, scored
from mobileflower.tuning.int8_files import int8_file
from mobileflower.tuning.meters import Meter
from mobileflower.tuning.selection import Goal, Trial, best_of_each

_SCREENING_SHARE = 0.3
# How many candidates each round trains, and its share of the time that is then left.
_FIRST_ROUND, _LATER_ROUNDS = (3, 0.3), (1, 0.92)
_MOST_ROUNDS = 8
# A candidate whose validation loss falls by less than this share in a round has no more to give.
_LEAST_GAIN = 0.02
_CALIBRATION_PHOTOS = 64
_MOST_EPOCHS = 40


@dataclass
class Search:
    plans: Sequence[Plan]
    """In the order to try them."""
    goal: Goal
    meter: Meter
    trainer: Trainer
    seconds: float
    started: float
    """By `time.monotonic`."""

    def __post_init__(self) -> None:
        self._journal = self.trainer.checkpoints.load("journal") or {"spent": 0.0}
        self.started -= self._journal["spent"]
        self._plans = {(p.recipe.arch, p.preprocessing.size): p for p in self.plans}

    def refine(self, screened: list[Trial]) -> list[Trial]:
        """Distil the best candidates. Returns every trial, the screening's among them."""
        trials, spent = screened.copy(), set[str]()
        for number in range(_MOST_ROUNDS):
            count, share = _LATER_ROUNDS if number else _FIRST_ROUND
            hopeful = [trial for trial in best_of_each(trials) if trial.name not in spent]
            if not self.goal.affordable(hopeful):
                break
            # The cheapest that is good enough can't be told without the best beside it.
            field = self.goal.survivors(hopeful, count + (self.goal.max_drop is not None))
            seconds = self._once(f"round {number}", self._left) * share / len(field)
            for trial in field:
                longer = self._distilled(trial, number, seconds)
                trials += [longer] if longer != trial else []
                # The first round's share may be too short for one epoch.
                if number and longer.log_loss > trial.log_loss * (1 - _LEAST_GAIN):
                    spent.add(trial.name)
        return trials

    def model(self, trial: Trial) -> Classifier:
        plan = self._plans[trial.arch, trial.size]
        student = plan.student(self.trainer.parts.classes, self.trainer.seed)
        student.module.load_state_dict(self.trainer.checkpoints.load(_key(trial))["module"])
        return student

    def screen(self) -> list[Trial]:
        """Measure each candidate's frozen backbone under a new head."""
        trials: list[Trial] = []
        stop = self._once("screening", lambda: self._left() * (1 - _SCREENING_SHARE))
        for number, plan in enumerate(self.plans):
            arch, size = plan.recipe.arch, plan.preprocessing.size
            if any(
                t.arch == arch and t.size < size and t.cost > self.goal.max_cost for t in trials
            ):
                continue
            if self.goal.affordable(trials) and self._once(
                f"late {number}", lambda: self._left() < stop
            ):
                progress.note("Screening has used its time, so the other candidates aren't tried.")
                break
            trials.append(Trial(**self._once(f"screen {number}", partial(self._frozen, plan))))
        return trials

    def _frozen(self, plan: Plan) -> dict[str, Any]:
        trainer = self.trainer
        student = plan.student(trainer.parts.classes, trainer.seed)
        train, validation = trainer.frozen(student)
        fit_head(head_of(student.module), train, validation, HEAD, trainer.seed)
        return self._measured(student, 0, None, {})

    def _distilled(self, trial: Trial, number: int, seconds: float) -> Trial:
        """The candidate after as many whole epochs as fit in `seconds`."""
        key = f"{_key(trial)}, round {number}"
        epochs = self._once(f"{key} epochs", lambda: int(seconds / self._epoch_seconds(trial)))
        if epochs < 1:
            return trial
        work = partial(self._taught, trial, min(epochs, _MOST_EPOCHS), number)
        return Trial(**self._once(key, work))

    def _taught(self, trial: Trial, epochs: int, number: int) -> dict[str, Any]:
        trainer, recipe = self.trainer, self._plans[trial.arch, trial.size].recipe
        student = self.model(trial)
        lesson = PhotoLesson(
            student,
            trainer.parts,
            self._decoded,
            recipe.augmentation,
            trainer.teacher,
            trainer.hardware,
        )
        assert lesson.projection
        if trial.epochs:
            lesson.projection.load_state_dict(trainer.checkpoints.load(_key(trial))["projection"])
        else:
            lesson.align(trainer.frozen(student)[0].features)
        phase = replace(recipe.phases[0], name=f"{trial.name}, round {number + 1}", epochs=epochs)
        if trial.epochs:
            # The full rate would undo what the earlier rounds learnt.
            phase = replace(phase, learning_rate=phase.learning_rate / 2)
        began, before = time.monotonic(), copy.deepcopy(student.module.state_dict())
        history = trainer.teach(lesson, phase)
        if trial.epochs:
            _step_back_if_better(lesson, before, history[-1].validation_loss)
        self._journal[f"{trial.name} pace"] = (time.monotonic() - began) / epochs
        total = trial.epochs + epochs
        return self._measured(student, total, trial.cost, lesson.projection.state_dict())

    def _measured(
        self, student: Classifier, epochs: int, cost: float | None, projection: dict[str, Any]
    ) -> dict[str, Any]:
        parts, preprocessing = self.trainer.parts, student.preprocessing
        # As it would ship: "none of these" has a cost, and calibration makes log losses comparable.
        shipped = self.trainer.finished(student)
        with int8_file(shipped, self._photos) as file:
            (answers,) = answer_all([open_exported(file)], parts.validation)
            cost = cost or self.meter.cost(shipped, file)
        scores = scored(
            functional.normalize(torch.tensor(answers), p=1, eps=1e-30), parts.validation
        )
        assert scores.log_loss is not None
        trial = Trial(student.arch, preprocessing.size, cost, epochs, scores.top1, scores.log_loss)
        state = {"module": student.module.state_dict(), "projection": projection}
        self.trainer.checkpoints.save(_key(trial), state)
        progress.note(
            f"{trial.name}, {trial.training}: {trial.top1:.1f}% at a cost of {cost:,.10g}"
        )
        return asdict(trial)

    def _epoch_seconds(self, trial: Trial) -> float:
        """From the candidate's last round, or else from timing a training step."""
        if pace := self._journal.get(f"{trial.name} pace"):
            return float(pace)
        hardware, batch = self.trainer.hardware, 16
        module = hardware.place(self.model(trial).module).train()
        inputs = torch.rand(batch, trial.size, trial.size, 3, device=hardware.device)
        for _ in range(2):  # The first step also prepares kernels.
            began = time.monotonic()
            module(inputs.permute(0, 3, 1, 2)).sum().backward()
            next(module.parameters()).grad.sum().item()  # type: ignore[union-attr]
        return (time.monotonic() - began) / batch * len(self.trainer.parts.taught)

    @cached_property
    def _photos(self) -> PhotoPlan:
        parts = self.trainer.parts
        calibration = calibration_photos(self.trainer, _CALIBRATION_PHOTOS)
        return plan_photos(calibration, parts.validation, parts.classes, frozenset())

    @cached_property
    def _decoded(self) -> Pixels:
        largest = max((plan.preprocessing for plan in self.plans), key=lambda each: each.size)
        return decoded_once(self.trainer.parts.taught, with_room_to_crop(largest))

    def _left(self) -> float:
        return self.seconds - (time.monotonic() - self.started)

    def _once(self, key: str, work: Callable[[], Any]) -> Any:
        if key not in self._journal:
            self._journal[key] = work()
            self._journal["spent"] = time.monotonic() - self.started
            self.trainer.checkpoints.save("journal", self._journal)
        return self._journal[key]


def _step_back_if_better(lesson: PhotoLesson, before: dict[str, Any], loss: float | None) -> None:
    """A long round can overfit. The weights halfway along it then beat those at either end."""
    after = copy.deepcopy(lesson.module.state_dict())
    halfway = {k: t.lerp(before[k], 0.5) if t.is_floating_point() else t for k, t in after.items()}
    lesson.module.load_state_dict(halfway)
    lesson.hardware.place(lesson.module)
    scores = lesson.validate()
    lesson.module.cpu()
    if not (scores and loss and scores[0] < loss):
        lesson.module.load_state_dict(after)


def _key(trial: Trial) -> str:
    return f"{trial.name} after {trial.epochs}"
