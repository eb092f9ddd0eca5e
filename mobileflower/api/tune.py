"""Search architectures and input sizes for the best int8 model at a cost."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

import torch

from mobileflower import progress
from mobileflower.api.bench import bench
from mobileflower.devices.choosing import kind_of, open_devices
from mobileflower.devices.qemu.emulator import find_qemu
from mobileflower.errors import GateFailed, InputError, MissingError
from mobileflower.folders import write_json
from mobileflower.models.classifier import Classifier
from mobileflower.scoring.cost import cost_of_classifier
from mobileflower.training.distilling.teacher import prepare_teacher
from mobileflower.training.hardware import Hardware, best_hardware
from mobileflower.training.partition import Partition, partition
from mobileflower.training.plan import Plan, make_plan
from mobileflower.training.publish import calibration_photos, publishing_run
from mobileflower.training.resuming import Checkpoints, check_output
from mobileflower.training.scores import Scores
from mobileflower.training.trainer import Trainer
from mobileflower.tuning.frontier import STOCK, draw_frontier
from mobileflower.tuning.int8_files import int8_file, int8_scores
from mobileflower.tuning.search import Meter, Search
from mobileflower.tuning.selection import Goal, Trial

# The likeliest first, since screening stops when its time is up.
_CANDIDATES = (
    ("mobilenet_v4_small", 160),
    STOCK,
    ("mobilenet_v4_small", 128),
    ("mobilenet_v3_large", 160),
    ("mobilenet_v3_small", 160),
    ("mobilenet_v4_small", 96),
    ("mobilenet_v4_small", 192),
    ("mobilenet_v3_large", 128),
    ("mobilenet_v2", 128),
    ("mobilenet_v3_small", 96),
    ("mobilenet_v3_large", 224),
    ("efficientnet_b0", 224),
)
# With more photos than this for each minute, the teacher alone would use much of the budget.
_PHOTOS_A_CORE_MINUTE, _PHOTOS_A_GPU_MINUTE = 400, 20_000


@dataclass(frozen=True)
class TuneResult:
    run: Path
    data: str
    photos: dict[str, int]
    unit: str
    """What each trial's cost is measured in, and on what."""
    trials: list[Trial]
    chosen: Trial | None
    """None if no candidate fits the limit."""
    held_out: Scores | None
    """The chosen int8 file's, on photos that played no part in training or in choosing it."""


def tune(
    data: str | Path,
    out: str | Path,
    *,
    max_ms: float | None = None,
    max_instructions: float | None = None,
    max_drop: float | None = None,
    minutes: float = 30,
    device: str | None = None,
    archs: Sequence[str] = (),
    sizes: Sequence[int] = (),
    weights: str | Path | None = None,
    teacher: str | Path | None = None,
    teacher_weights: str | Path | None = None,
    unlabelled: str | Path | None = None,
    split: Sequence[float] | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> TuneResult:
    """Search for about `minutes`, and write the best model to the run folder `out`.

    That is the most accurate within `max_ms` or `max_instructions` or, by default, the cheapest
    within `max_drop` points of the best. Raises `GateFailed` if no candidate fits the limit.
    """
    started, out = time.monotonic(), Path(out).expanduser()
    goal = _goal(max_ms, max_instructions, max_drop, minutes)
    plans = _plans(archs, sizes, weights, teacher)
    distillation = plans[0].recipe.distillation
    if distillation is None:
        raise InputError(
            "tune distils its candidates, so it needs a teacher. Name one, or use train."
        )
    unit, meter = _meter(device, needs_phone=bool(max_ms), needs_qemu=bool(max_instructions))
    check_output(out, resume, overwrite)

    with best_hardware() as hardware:
        if hardware.processes > 1:
            raise InputError("tune runs as one process. Start it without torchrun.")
        parts = _affordable(partition(data, split, seed, unlabelled), minutes, hardware, seed)
        if not parts.validation:
            raise InputError(
                "tune needs validation photos, and has none. Add photos, or change --split."
            )
        progress.note(f"Searching for {minutes:g} minutes. Cost is in {unit}.")
        tutor = prepare_teacher(distillation, teacher_weights, parts, seed, hardware)
        parts = parts.unseen_by(tutor.classifier.trained_on)
        settings = {"options": repr((plans, goal, minutes, seed)), "photos": parts.digest()}
        checkpoints = Checkpoints(out, settings | {"units of cost": unit}, hardware)
        checkpoints.begin(resume)
        trainer = Trainer(parts, tutor, seed, hardware, checkpoints)
        search = Search(plans, goal, meter, trainer, 60 * minutes, started)
        result = TuneResult(out, parts.name, parts.counts(), unit, search.screen(), None, None)
        if not goal.affordable(result.trials):
            checkpoints.clear()
            cheapest = min(result.trials, key=lambda trial: trial.cost)
            raise GateFailed(
                f"Nothing fits the limit: the cheapest, {cheapest.name}, takes "
                f"{cheapest.cost:,.10g} {unit}. Raise the limit, or give a smaller --size.",
                result,
            )
        trials = search.refine(result.trials)

    chosen = goal.choose(trials, len(parts.validation))
    student, result = search.model(chosen), replace(result, trials=trials, chosen=chosen)
    if parts.held_out:
        with int8_file(student, calibration_photos(trainer, 128)) as file:
            result = replace(result, held_out=int8_scores(file, parts.held_out))
    with publishing_run(student, trainer) as folder:
        record = {name: value for name, value in asdict(result).items() if name != "run"}
        write_json(folder / "tuning.json", record)
        title = f"{parts.name}: {len(parts.validation):,} validation photos"
        draw_frontier(trials, chosen, goal, unit, title, folder / "tuning.png")
    return result


def _goal(
    max_ms: float | None, max_instructions: float | None, max_drop: float | None, minutes: float
) -> Goal:
    if [max_ms, max_instructions, max_drop].count(None) < 2:
        raise InputError("Pass only one of --max-ms, --max-instructions and --max-drop.")
    positive = {"--max-ms": max_ms, "--max-instructions": max_instructions, "--minutes": minutes}
    for option, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{option} is {value:g}. Give a number above zero.")
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is {max_drop:g}. Give 0 to 100 points.")
    limit = max_ms or max_instructions
    return Goal(limit) if limit else Goal(max_drop=1.0 if max_drop is None else max_drop)


def _plans(
    archs: Sequence[str],
    sizes: Sequence[int],
    weights: str | Path | None,
    teacher: str | Path | None,
) -> list[Plan]:
    archs = [archs] if isinstance(archs, str) else archs
    if weights and len(archs) != 1:
        raise InputError("--weights are one network's. Name it with one --arch.")
    candidates: Sequence[tuple[str, int]] = _CANDIDATES
    if archs or sizes:
        usual = [arch for arch, _ in _CANDIDATES]
        candidates = list(product(archs or usual, sorted(sizes) or (96, 128, 160, 192, 224)))
    return [
        make_plan(arch, "distill", size=size, weights=weights, teacher=teacher)
        for arch, size in dict.fromkeys(candidates)
    ]


def _meter(device: str | None, needs_phone: bool, needs_qemu: bool) -> tuple[str, Meter]:
    """The unit of cost, and how to measure it: on a phone, else under QEMU, else by counting."""
    kind = kind_of(device)
    if kind == "host" or device == "all" or (needs_phone and kind != "phone"):
        raise InputError(f"tune can't use --device {device} here. Give one phone's serial.")
    if needs_qemu and device and kind != "emulated":
        raise InputError("Instructions are counted under QEMU. Leave out --device.")
    if kind == "phone" and not needs_qemu:
        try:
            (phone,) = open_devices(device)
            return f"milliseconds on one thread of {phone.info.name}", _measuring(phone.info.serial)
        except MissingError as error:
            if needs_phone or device:
                cause = str(error).partition(" Without a phone")[0]
                raise MissingError(f"{cause} Without a phone, use --max-instructions.") from error
    if not (find_qemu() or needs_qemu or device):
        return "multiply-adds", _multiply_adds
    (emulator,) = open_devices(device or "emulated")
    return f"instructions on {emulator.info.name}", _measuring(device or "emulated")


def _measuring(device: str | None) -> Meter:
    def measure(_: Classifier, file: Path) -> float:
        (row,) = bench(file, device=device, threads=1).measurements
        return round(row.timing.typical_ms, 3) if row.timing else float(row.instructions or 0)

    return measure


def _multiply_adds(model: Classifier, _: Path) -> float:
    return cost_of_classifier(model).macs


def _affordable(parts: Partition, minutes: float, hardware: Hardware, seed: int) -> Partition:
    on_processor = hardware.device.type == "cpu"
    pace = _PHOTOS_A_CORE_MINUTE * torch.get_num_threads() if on_processor else _PHOTOS_A_GPU_MINUTE
    return parts.at_most(round(pace * minutes), seed)
