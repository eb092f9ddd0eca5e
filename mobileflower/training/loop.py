"""The one training loop, for a head on stored features and for a whole network on photos."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import nn

from mobileflower import progress
from mobileflower.errors import InputError
from mobileflower.training.hardware import Hardware
from mobileflower.training.recipes import Phase
from mobileflower.training.resuming import Checkpoints

Rows = NDArray[np.int64]
_WARM_UP = 0.1
_TYPICAL_WEIGHT = 0.1
# A validation loss that falls by less than this share has converged.
_LEAST_GAIN = 2e-3


@dataclass(frozen=True)
class Epoch:
    """Accuracies are percentages."""

    phase: str
    loss: float
    top1: float
    validation_loss: float | None = None
    validation_top1: float | None = None


@dataclass(frozen=True)
class Step:
    rows: Rows
    """This process's examples."""
    elapsed: float
    """The share of the phase that has gone by."""


class Lesson(nn.Module, ABC):
    """A model with its examples. Called on a batch, it returns the loss and the share right."""

    examples: int

    @abstractmethod
    def batches(self, steps: Sequence[Step], random: Generator) -> Iterator[Any]:
        """A batch for each step."""

    @abstractmethod
    def validate(self) -> tuple[float, float] | None:
        """Loss and top-1 on the validation photos, if there are any."""


def fit(
    lesson: Lesson,
    phase: Phase,
    seed: int,
    hardware: Hardware,
    checkpoints: Checkpoints | None = None,
) -> list[Epoch]:
    """Train in place. An epoch's chance comes from `seed` and its number, so resuming is exact."""
    hardware.place(lesson)
    learner = hardware.replicated(lesson)
    optimiser = _optimiser(lesson, phase)
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.mixed_precision)
    stateful: dict[str, Any] = {"lesson": lesson, "optimiser": optimiser, "scaler": scaler}
    history: list[Epoch] = []
    best = None
    if checkpoints and (saved := checkpoints.load(phase.name)):
        for name, part in stateful.items():
            part.load_state_dict(saved[name])
        history, best = [Epoch(**epoch) for epoch in saved["history"]], saved["best"]
        progress.note(f"Resuming {phase.name} after epoch {len(history)}.")

    while len(history) < phase.epochs and not _converged(history, phase):
        title = f"{phase.name}, epoch {len(history) + 1} of {phase.epochs}"
        random = np.random.default_rng([seed, len(history), *phase.name.encode()])
        steps = _steps(lesson.examples, phase, len(history), hardware, random)
        random = random.spawn(hardware.processes)[hardware.rank]
        torch.manual_seed(random.integers(2**63))
        batches = lesson.batches(steps, random)
        if checkpoints:
            batches = progress.track(batches, title, len(steps))

        lesson.train()
        totals = torch.zeros(2, device=hardware.device)
        for step, batch in zip(steps, batches, strict=True):
            for group in optimiser.param_groups:
                group["lr"] = phase.learning_rate * group["scale"] * _rate(phase, step.elapsed)
            with hardware.training_precision():
                loss, right = learner(batch)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            totals += torch.stack([loss.detach(), 100 * right])
        lesson.eval()

        validation = lesson.validate() if hardware.leads else None
        epoch = Epoch(phase.name, *(totals / len(steps)).tolist(), *(validation or ()))
        history.append(_finite(hardware.gathered(epoch)[0]))
        if phase.schedule == "constant" and best_epoch(history) == len(history):
            best = copy.deepcopy(lesson.state_dict())
        if checkpoints:
            state = {name: part.state_dict() for name, part in stateful.items()}
            checkpoints.save(
                phase.name, state | {"history": list(map(asdict, history)), "best": best}
            )
            progress.note(f"{title}: {_described(history[-1])}")

    if best:
        lesson.load_state_dict(best)
    lesson.eval().cpu().zero_grad()
    return history


def best_epoch(history: Sequence[Epoch]) -> int:
    """Counting from one: the epoch of least validation loss, or without validation the last."""
    losses = [epoch.validation_loss for epoch in history if epoch.validation_loss is not None]
    return int(np.argmin(losses)) + 1 if losses else len(history)


def _converged(history: Sequence[Epoch], phase: Phase) -> bool:
    losses = [epoch.validation_loss for epoch in history if epoch.validation_loss is not None]
    if phase.patience is None or len(losses) <= phase.patience:
        return False
    return min(losses[-phase.patience :]) >= min(losses[: -phase.patience]) * (1 - _LEAST_GAIN)


def _steps(
    examples: int, phase: Phase, epoch: int, hardware: Hardware, random: Generator
) -> list[Step]:
    """An epoch's steps. The last one wraps round, so that it is full."""
    # BatchNorm needs two examples.
    each = max(math.ceil(min(phase.batch, examples) / hardware.processes), 2)
    count = math.ceil(examples / (each * hardware.processes))
    order = np.resize(random.permutation(examples), (count, hardware.processes, each))
    return [
        Step(rows, (epoch + (number + 0.5) / count) / phase.epochs)
        for number, rows in enumerate(order[:, hardware.rank])
    ]


def _optimiser(lesson: Lesson, phase: Phase) -> torch.optim.Optimizer:
    trained = [parameter for parameter in lesson.parameters() if parameter.requires_grad]
    groups = [{"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0, "scale": 1.0}]
    for weight in (p for p in trained if p.dim() > 1):
        size = weight.detach().square().mean().sqrt().item() / _TYPICAL_WEIGHT
        scale = min(max(size, 0.2), 3) if phase.relative else 1.0
        groups.append({"params": [weight], "weight_decay": phase.weight_decay, "scale": scale})
    return torch.optim.AdamW(groups, phase.learning_rate, fused=True)


def _rate(phase: Phase, elapsed: float) -> float:
    if phase.schedule == "constant":
        return 1.0
    if phase.schedule == "one_cycle":
        return min(elapsed / _WARM_UP, (1 - elapsed) / (1 - _WARM_UP))
    return (1 + math.cos(math.pi * elapsed)) / 2


def _finite(epoch: Epoch) -> Epoch:
    if not math.isfinite(epoch.loss + (epoch.validation_loss or 0)):
        raise InputError("Training diverged: the loss isn't finite. Lower --learning-rate.")
    return epoch


def _described(epoch: Epoch) -> str:
    if epoch.validation_top1 is None:
        return f"loss {epoch.loss:.3f}"
    return (
        f"loss {epoch.loss:.3f}, validation loss {epoch.validation_loss:.3f} "
        f"and top-1 {epoch.validation_top1:.1f}%"
    )
