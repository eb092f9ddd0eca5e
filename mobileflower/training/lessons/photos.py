"""A whole network learning from augmented photos: from their labels, and from any teacher."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from torch import nn
from torch.nn import functional

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.models.architectures.catalogue import any_size, head_of
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.training.caches.pixels import decoded_once
from mobileflower.training.distilling.guide import Guide, outputs_of
from mobileflower.training.distilling.teacher import Teacher, labels_of
from mobileflower.training.features import features_and_logits, logits_of
from mobileflower.training.hardware import Hardware
from mobileflower.training.lessons import losses
from mobileflower.training.lessons.augmentation import Augmentation
from mobileflower.training.lessons.batchnorm import BatchNorm, adopt_statistics
from mobileflower.training.loop import Lesson, Rows, Step
from mobileflower.training.partition import Partition
from mobileflower.training.recipes import Phase

# Until this share of a growing phase has gone by, views have this share of the model's size.
_GROWTH = ((0.35, 0.6), (0.7, 0.8))
_SMALLEST_VIEW = 64
_PROJECTION_RMS = 0.03
_SAMPLE = (16, 16)


@dataclass(frozen=True)
class Batch:
    rows: Rows
    views: Pixels
    kept: float
    """Each view's own share, after mixing with the reversed batch."""


class PhotoLesson(Lesson):
    def __init__(
        self,
        student: Classifier,
        parts: Partition,
        decoded: Pixels,
        augmentation: Augmentation,
        teacher: Teacher | None,
        hardware: Hardware,
        guide: Guide | None = None,
    ) -> None:
        """`decoded` has a row for each of `parts.taught`."""
        super().__init__()
        self.module, self.student, self.parts = student.module, student, parts
        self.decoded, self.examples = decoded, len(decoded)
        self.augmentation = replace(augmentation, flip=augmentation.flip and parts.may_mirror)
        self.teacher, self.hardware = teacher, hardware
        self.labels = labels_of(parts.train)
        self.weights = losses.class_weights(self.labels, len(parts.classes)).to(hardware.device)
        self.guide, self.projection = guide, None
        if teacher and teacher.settings.feature_weight:
            self.projection = nn.Linear(head_of(self.module).in_features, teacher.features.shape[1])
        if parts.validation:
            self.validation = decoded_once(parts.validation.photos, student.preprocessing)

    def begin(self, phase: Phase) -> None:
        self.phase = phase
        self.module.requires_grad_(phase.trains != "head")
        head_of(self.module).requires_grad_(True)
        for layer in self._frozen_norms():
            layer.requires_grad_(False)

    @torch.no_grad()
    def align(self, features: torch.Tensor) -> None:
        """Start the projection as the best linear map from these features to the teacher's."""
        if self.projection is None or self.teacher is None:
            return
        centred = features - features.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(0.1 * gram.diagonal().mean() + 1e-6)
        weight = torch.linalg.solve(gram, centred.T @ self.teacher.features[: len(features)]).T
        # The loss ignores length, but Adam's steps don't.
        weight *= _PROJECTION_RMS / weight.square().mean().sqrt().clamp(min=1e-12)
        self.projection.weight.copy_(weight)
        self.projection.bias.copy_(-weight @ features.mean(0))

    def adopt_statistics(self, seed: int) -> None:
        """Ready a pretrained network's BatchNorm for these photos. Call it after `begin`."""
        random = np.random.default_rng(seed)
        steps = [Step(rows, 0) for rows in random.integers(self.examples, size=_SAMPLE)]
        views = (torch.from_numpy(batch.views) for batch in self.batches(steps, random))
        inputs = (normalised(batch, self.student.preprocessing) for batch in views)
        adopt_statistics(self.module, inputs)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen_norms():
            layer.eval()
        return self

    def batches(self, steps: Sequence[Step], random: Generator) -> Iterator[Batch]:
        def batch(step: Step, chance: Generator) -> Batch:
            size = self._view_size(step.elapsed)
            views = [self.augmentation.view(self.decoded[row], size, chance) for row in step.rows]
            return Batch(step.rows, *self.augmentation.mixed(np.stack(views), chance))

        # Not a DataLoader: its workers are processes, which import the user's script again.
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(batch, steps, random.spawn(len(steps)), buffersize=threads)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        def mixed(rows: torch.Tensor) -> torch.Tensor:
            return rows.flip(0).lerp(rows, batch.kept).to(self.hardware.device)

        views = torch.from_numpy(batch.views).to(self.hardware.device)
        inputs = normalised(views, self.student.preprocessing)
        with outputs_of(self.guide.student_layers if self.guide else ()) as maps:
            features, logits = (t.float() for t in features_and_logits(self.module, inputs))
        targets = mixed(self._targets(batch.rows))
        loss = losses.label_loss(logits, targets, self.weights)
        if teacher := self.teacher:
            alpha, temperature = teacher.settings.alpha, teacher.settings.temperature
            if teacher.settings.live:
                softened = (teacher.watching(views, self.hardware) / temperature).softmax(1)
            else:
                softened = mixed((teacher.logits[batch.rows] / temperature).softmax(1))
            loss = (1 - alpha) * loss + alpha * losses.teacher_loss(logits, softened, temperature)
            if self.projection:
                wanted = mixed(teacher.features[batch.rows])
                distance = losses.feature_loss(self.projection(features).float(), wanted)
                loss = loss + teacher.settings.feature_weight * distance
        if self.guide:
            loss = loss + self.guide.loss(views, maps)
        return loss, (logits.argmax(1) == targets.argmax(1)).float().mean()

    def validate(self) -> tuple[float, float] | None:
        if not self.parts.validation:
            return None
        count = self.hardware.inference_batch
        batches = np.split(self.validation, range(count, len(self.validation), count))
        logits = logits_of(self.module, self.student.preprocessing, batches, self.hardware)
        return losses.loss_and_top1(logits, labels_of(self.parts.validation))

    def _targets(self, rows: Rows) -> torch.Tensor:
        """Each photo's label or, for an unlabelled one, the teacher's answer."""
        labelled = torch.from_numpy(rows < len(self.labels))
        labels = self.labels[rows % len(self.labels)]
        targets = functional.one_hot(labels, len(self.parts.classes)).float()
        if self.teacher is None:
            return targets
        return targets.where(labelled[:, None], self.teacher.logits[rows].softmax(1))

    def _view_size(self, elapsed: float) -> int:
        size = self.student.preprocessing.size
        if not (self.phase.growing and any_size(self.student.arch)):
            return size
        share = next((share for until, share in _GROWTH if elapsed < until), 1)
        return size if share == 1 else min(max(16 * round(size * share / 16), _SMALLEST_VIEW), size)

    def _frozen_norms(self) -> list[nn.Module]:
        if self.phase.trains == "all":
            return []
        return [m for m in self.module.modules() if isinstance(m, BatchNorm)]
