"""Carrying out a recipe: each phase in turn, then the choice among their results."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch

from mobileflower import progress
from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.models.architectures.catalogue import head_of
from mobileflower.models.classifier import Classifier
from mobileflower.scoring.answers import answer_all
from mobileflower.scoring.metrics import Scores, calibration_error, scores_of
from mobileflower.training.caches.pixels import decoded_once, with_room_to_crop
from mobileflower.training.distilling.guide import Guide
from mobileflower.training.distilling.teacher import Teacher, labels_of, prepare_teacher
from mobileflower.training.features import frozen_features, logits_of
from mobileflower.training.hardware import Hardware
from mobileflower.training.lessons.head import Examples, fit_head, refit_head
from mobileflower.training.lessons.photos import PhotoLesson
from mobileflower.training.loop import Epoch, fit
from mobileflower.training.partition import Partition
from mobileflower.training.plan import Plan
from mobileflower.training.recipes import Phase
from mobileflower.training.resuming import Checkpoints
from mobileflower.training.unknown.finishing import finished


@dataclass
class Outcome:
    history: list[Epoch] = field(default_factory=list)
    validation: dict[str, Scores] = field(default_factory=dict)
    """Each candidate's scores, with the teacher's and the blend's for comparison."""
    chosen: str = ""
    trainable_parameters: int = 0
    answers: torch.Tensor | None = None
    """The chosen candidate's, for the validation photos, from before it was fitted to them."""


@dataclass(frozen=True)
class HeldOut(Scores):
    turned_away: float = 0.0
    """The percentage of these photos that get "none of these"."""
    calibration_error: float = 0.0


@dataclass(frozen=True)
class Trainer:
    parts: Partition
    teacher: Teacher | None
    seed: int
    hardware: Hardware
    checkpoints: Checkpoints

    @classmethod
    def begin(
        cls,
        plan: Plan,
        parts: Partition,
        seed: int,
        hardware: Hardware,
        out: Path,
        resume: bool,
        settings: dict[str, str],
    ) -> Self:
        """Ready the teacher and the checkpoints. Resuming needs the same photos and `settings`."""
        teacher = None
        if distillation := plan.recipe.distillation:
            teacher = prepare_teacher(distillation, parts, seed, hardware)
            parts = parts.unseen_by(teacher.classifier.trained_on)
        checkpoints = Checkpoints(out, settings | {"photos": parts.digest()}, hardware)
        checkpoints.begin(resume)
        return cls(parts, teacher, seed, hardware, checkpoints)

    def best_of(self, student: Classifier, plan: Plan) -> tuple[Classifier, Plan, Outcome]:
        """Train `student`, and the plan's rival if it has one. Gives the one to keep."""
        if not (plan.rival and self.parts.validation):
            return student, plan, self.train(student, plan)
        # It goes first, so that a failed download wastes no training.
        rival = plan.rival.student(self.parts.classes, self.seed)
        quick, outcome = self.train(rival, plan.rival), self.train(student, plan)
        theirs, ours = quick.validation[quick.chosen], outcome.validation[outcome.chosen]
        name = f"quick head on {rival.arch}"
        outcome.validation[name] = theirs
        # It costs a phone more, so a lucky photo or two in top-1 isn't enough.
        if theirs.top1 > ours.top1 and (theirs.log_loss or 0) < (ours.log_loss or 0):
            return rival, plan.rival, replace(quick, validation=outcome.validation, chosen=name)
        return student, plan, outcome

    def train(self, student: Classifier, plan: Plan) -> Outcome:
        """Leave `student` holding the best candidate. Held-out photos play no part."""
        outcome, module, recipe = Outcome(), student.module, plan.recipe
        states, answers, trainable = {}, {}, {}

        def record(phase: Phase, trained: torch.nn.Module, probabilities: torch.Tensor) -> None:
            states[phase.name], answers[phase.name] = (
                copy.deepcopy(module.state_dict()),
                probabilities,
            )
            trainable[phase.name] = sum(p.numel() for p in trained.parameters() if p.requires_grad)

        train, guide = None, Guide(recipe.guide, student) if recipe.guide else None
        if recipe.head:
            train, validation = self.frozen(student)
            head = head_of(module)
            outcome.history += fit_head(head, train, validation, recipe.head, self.seed)
            probabilities = head(validation.features).softmax(1) if validation else torch.empty(0)
            if validation and not recipe.phases:
                refit_head(head, train + validation, outcome.history, recipe.head, self.seed)
            record(recipe.head, head, probabilities.detach())
        if recipe.phases:
            decoded = decoded_once(self.parts.taught, with_room_to_crop(student.preprocessing))
            lesson = PhotoLesson(
                student,
                self.parts,
                decoded,
                recipe.augmentation,
                self.teacher,
                self.hardware,
                guide,
            )
            if train:
                lesson.align(train.features)
            for phase in recipe.phases:
                outcome.history += self.teach(lesson, phase, pretrained=not plan.from_scratch)
                record(phase, module, self.probabilities(student, self.parts.validation))

        outcome.chosen = next(reversed(states))
        if self.parts.validation:
            outcome.validation = self._scores(answers, blend=len(recipe.phases) > 1)
            sign = -1 if recipe.chooses_by == "top1" else 1
            outcome.chosen = min(
                reversed(states),
                key=lambda name: sign * getattr(outcome.validation[name], recipe.chooses_by),
            )
        outcome.trainable_parameters = trainable[outcome.chosen]
        outcome.answers = answers[outcome.chosen]
        module.load_state_dict(states[outcome.chosen])
        return outcome

    def finished(self, student: Classifier, answers: torch.Tensor | None = None) -> Classifier:
        """A copy with calibrated scores and "none of these"."""
        parts = self.parts
        return finished(
            student, parts.train, parts.validation, self.hardware, parts.others, answers
        )

    def held_out(self, model: Classifier) -> HeldOut | None:
        if not (self.parts.held_out and self.hardware.leads):
            return None
        (answers,), labels = answer_all([model], self.parts.held_out), self.parts.held_out.labels
        assert labels is not None
        return HeldOut(
            **vars(scores_of(answers, labels)),
            turned_away=100 * float((answers.sum(1) < 0.5).mean()),
            calibration_error=calibration_error(answers.max(1), answers.argmax(1) == labels),
        )

    def frozen(self, student: Classifier) -> tuple[Examples, Examples | None]:
        """The untrained backbone's features of the training and the validation photos."""
        train, validation = self.parts.train, self.parts.validation
        photos = train.photos + validation.photos
        features = frozen_features(student.module, student.preprocessing, photos, self.hardware)
        checking = Examples(features[len(train) :], labels_of(validation)) if validation else None
        return Examples(features[: len(train)], labels_of(train)), checking

    def teach(self, lesson: PhotoLesson, phase: Phase, pretrained: bool = True) -> list[Epoch]:
        lesson.begin(phase)
        if pretrained and phase.trains == "all":
            lesson.adopt_statistics(self.seed)
        return fit(lesson, phase, self.seed, self.hardware, self.checkpoints)

    def probabilities(self, student: Classifier, photos: PhotoSet) -> torch.Tensor:
        """The same in every process."""
        probabilities = torch.empty(0)
        if photos and self.hardware.leads:
            count = self.hardware.inference_batch
            batches = pixel_batches(photos.photos, student.preprocessing, count)
            batches = progress.track(batches, "Scoring", -(-len(photos) // count))
            module = self.hardware.place(student.module)
            probabilities = logits_of(
                module, student.preprocessing, batches, self.hardware
            ).softmax(1)
            module.cpu()
        return self.hardware.gathered(probabilities)[0]

    def _scores(self, answers: dict[str, torch.Tensor], blend: bool) -> dict[str, Scores]:
        if blend:
            answers = answers | {"equal blend": torch.stack(list(answers.values())).mean(0)}
        if self.teacher:
            answers = answers | {"teacher": self.teacher.validation_logits.softmax(1)}
        return {name: scored(rows, self.parts.validation) for name, rows in answers.items()}


def scored(probabilities: torch.Tensor, photos: PhotoSet) -> Scores:
    return scores_of(probabilities.numpy(), labels_of(photos).numpy())
