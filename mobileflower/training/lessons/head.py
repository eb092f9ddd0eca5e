"""Fitting a linear head to features that were computed once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from numpy.random import Generator
from torch import nn
from torch.nn import functional

from mobileflower.training.hardware import Hardware
from mobileflower.training.lessons.losses import class_weights, loss_and_top1
from mobileflower.training.loop import Epoch, Lesson, Rows, Step, best_epoch, fit
from mobileflower.training.recipes import Phase

# Features are centred and scaled to this length, so that one learning rate suits every backbone.
_LENGTH = 16.0
_EPOCHS_WITHOUT_VALIDATION = 30
# A small set's epoch is a step or two, and its few validation photos can't be trusted to stop it.
_FEWEST_STEPS = 100


@dataclass(frozen=True)
class Examples:
    features: torch.Tensor
    labels: torch.Tensor

    def __add__(self, other: Self) -> Examples:
        features = torch.cat([self.features, other.features])
        return Examples(features, torch.cat([self.labels, other.labels]))


class _HeadLesson(Lesson):
    def __init__(self, head: nn.Linear, train: Examples, validation: Examples | None) -> None:
        super().__init__()
        self.examples, self.training_set, self.validation = len(train.labels), train, validation
        # A head without a bias has nowhere to keep the centring.
        self.centre = train.features.mean(0) * (head.bias is not None)
        self.scale = _LENGTH / train.features.var(0, correction=0).sum().sqrt().clamp(min=1e-6)
        self.weights = class_weights(train.labels, head.out_features)
        self.linear = nn.Linear(head.in_features, head.out_features, head.bias is not None)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def batches(self, steps: Sequence[Step], random: Generator) -> Iterator[Rows]:
        return (step.rows for step in steps)

    def forward(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self._logits(self.training_set.features[rows])
        labels = self.training_set.labels[rows]
        losses = functional.cross_entropy(logits, labels, self.weights, reduction="none")
        return losses.mean(), (logits.argmax(1) == labels).float().mean()

    @torch.no_grad()
    def validate(self) -> tuple[float, float] | None:
        if self.validation is None:
            return None
        return loss_and_top1(self._logits(self.validation.features), self.validation.labels)

    @torch.no_grad()
    def copy_to(self, head: nn.Linear) -> None:
        head.weight.copy_(self.linear.weight * self.scale)
        if head.bias is not None:
            head.bias.copy_(self.linear.bias - head.weight @ self.centre)

    def _logits(self, features: torch.Tensor) -> torch.Tensor:
        return self.linear((features - self.centre) * self.scale)


def fit_head(
    head: nn.Linear, train: Examples, validation: Examples | None, phase: Phase, seed: int
) -> list[Epoch]:
    """Train `head` until its validation loss stops falling."""
    fewest = _fewest_epochs(train, phase)
    if validation is None:
        phase = replace(phase, epochs=min(phase.epochs, max(_EPOCHS_WITHOUT_VALIDATION, fewest)))
    elif phase.patience:
        phase = replace(phase, patience=max(phase.patience, fewest))
    return _fit(head, train, validation, phase, seed)


def refit_head(
    head: nn.Linear, examples: Examples, history: Sequence[Epoch], phase: Phase, seed: int
) -> None:
    """Train again on more photos, for as many epochs as validation found best."""
    epochs = min(max(best_epoch(history), _fewest_epochs(examples, phase)), phase.epochs)
    _fit(head, examples, None, replace(phase, epochs=epochs), seed)


def _fewest_epochs(examples: Examples, phase: Phase) -> int:
    return math.ceil(_FEWEST_STEPS / math.ceil(len(examples.labels) / phase.batch))


def _fit(
    head: nn.Linear, train: Examples, validation: Examples | None, phase: Phase, seed: int
) -> list[Epoch]:
    lesson = _HeadLesson(head, train, validation)
    # The work is small, so under torchrun each process does all of it, on the processor.
    history = fit(lesson, phase, seed, Hardware(torch.device("cpu")))
    lesson.copy_to(head)
    return history
