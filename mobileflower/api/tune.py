"""Search architectures and input sizes for the best int8 model at a cost."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mobileflower import progress
from mobileflower.errors import GateFailed
from mobileflower.scoring.metrics import Scores
from mobileflower.training.hardware import best_hardware
from mobileflower.training.partition import partition
from mobileflower.training.publish import calibration_photos, publishing_run
from mobileflower.training.resuming import claiming_run, description_of
from mobileflower.training.trainer import Trainer
from mobileflower.tuning.candidates import affordable_photos, candidate_plans
from mobileflower.tuning.frontier import draw_frontier
from mobileflower.tuning.int8_files import gated
from mobileflower.tuning.meters import choose_meter, npu_meter
from mobileflower.tuning.search import Search
from mobileflower.tuning.selection import Trial, goal_of


@dataclass(frozen=True)
class TuneResult:
    run: Path
    data: str
    photos: dict[str, int]
    unit: str
    """What each trial's cost is measured in, and on what."""
    trials: list[Trial]
    chosen: Trial | None = None
    """None if no candidate fits the limit."""
    held_out: Scores | None = None
    """The chosen int8 file's, on photos that played no part in training or in choosing it."""
    gate: str | None = None
    """The gate's verdict on that file, in a sentence."""


def tune(
    data: str | Path,
    out: str | Path,
    *,
    max_ms: float | None = None,
    max_instructions: float | None = None,
    max_cycles: float | None = None,
    max_drop: float | None = None,
    minutes: float = 30,
    device: str | None = None,
    archs: Sequence[str] = (),
    sizes: Sequence[int] = (),
    weights: str | Path | None = None,
    teacher: str | Path | None = None,
    teacher_weights: str | Path | None = None,
    unlabelled: str | Path | None = None,
    others: str | Path | None = None,
    split: Sequence[float] | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> TuneResult:
    """Search for about `minutes`, and write the best model to the run folder `out`.

    That is the most accurate within one of the limits on cost or, by default, the cheapest
    within `max_drop` points of the best. Raises `GateFailed` if no candidate fits the limit.
    """
    started, out = time.monotonic(), Path(out).expanduser()
    costs = {"--max-ms": max_ms, "--max-instructions": max_instructions, "--max-cycles": max_cycles}
    goal = goal_of(costs, max_drop, minutes)
    plans = candidate_plans(archs, sizes, weights, teacher, teacher_weights)
    meter = (
        npu_meter(device)
        if max_cycles
        else choose_meter(device, needs_phone=bool(max_ms), needs_qemu=bool(max_instructions))
    )
    inputs = data, unlabelled, others, weights, teacher_weights, description_of(teacher)

    with claiming_run(out, resume, overwrite, inputs), best_hardware() as hardware:
        parts = affordable_photos(
            partition(data, split, seed, unlabelled, others), minutes, hardware, seed
        )
        progress.note(f"Searching for {minutes:g} minutes. Cost is in {meter.unit}.")
        settings = {"options": repr((plans, goal, minutes, seed)), "units of cost": meter.unit}
        trainer = Trainer.begin(plans[0], parts, seed, hardware, out, resume, settings)
        parts, search = trainer.parts, Search(plans, goal, meter, trainer, 60 * minutes, started)
        result = TuneResult(out, parts.name, parts.counts(), meter.unit, search.screen())
        if not goal.affordable(result.trials):
            trainer.checkpoints.clear()
            cheapest = min(result.trials, key=lambda trial: trial.cost)
            raise GateFailed(
                f"Nothing fits the limit: the cheapest, {cheapest.name}, takes "
                f"{cheapest.cost:,.10g} {meter.unit}. Raise the limit, or give a smaller --size.",
                result,
            )
        trials = search.refine(result.trials)

        chosen = goal.choose(trials, len(parts.validation))
        student = trainer.finished(search.model(chosen))
        result = replace(result, trials=trials, chosen=chosen)
        if parts.held_out:
            report = gated(student, calibration_photos(trainer), parts.held_out)
            result = replace(result, held_out=report.files[0].parity.scores, gate=report.summary)
        with publishing_run(student, trainer, "tuning.json", result) as folder:
            title = f"{parts.name}: {len(parts.validation):,} validation photos"
            draw_frontier(trials, chosen, goal, meter.unit, title, folder / "tuning.png")
    return result
