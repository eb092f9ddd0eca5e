"""The gate on the NPU's simulator. A photo takes up to a second, so it stops once it is sure."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.splits import balanced_sample
from mobileflower.devices.npu.simulator import Simulated, runs_on_npu, simulated
from mobileflower.errors import InputError
from mobileflower.gate.checking import Gate, file_result
from mobileflower.gate.report import FileResult
from mobileflower.gate.statistics import Judgement, judge
from mobileflower.gate.views import MOST_VIEWS, view

# The verdict is looked at only this often, because each look is another chance to err.
_LOOKS = 32, 64, 96, 128, 192, 256, 384, 512
_BATCH = 16


def check_on_npu(gate: Gate, routes: Mapping[Path, str]) -> list[FileResult]:
    if not (files := list(filter(runs_on_npu, routes))):
        raise InputError(f"{next(iter(routes))} is written for the CPU. Export it with --soc.")
    with simulated(files) as models:
        return [_checked(gate, model, routes) for model in models]


def _checked(gate: Gate, model: Simulated, routes: Mapping[Path, str]) -> FileResult:
    gate.matching(model)
    ordered = balanced_sample(gate.photos, _LOOKS[-1])
    pixels = load_pixels(ordered.photos, model.preprocessing)
    counts = sorted({min(count, len(ordered)) for count in _LOOKS})
    steps = [(0, start, stop) for start, stop in zip([0, *counts], counts, strict=False)]
    steps += [(number, 0, len(ordered)) for number in range(1, MOST_VIEWS)]
    before, after = np.zeros((2, MOST_VIEWS, len(ordered), len(model.labels)), np.float32)

    for number, start, stop in steps:
        progress.note(
            f"Running {model.path.name} on the {model.place}: {number * stop + stop} answers."
        )
        batches = [list(each) for each in batched(range(start, stop), _BATCH, strict=False)]
        for batch in progress.track(batches, "Simulating"):
            viewed = view(pixels[batch], number)
            before[number, batch] = gate.float_model.probabilities(viewed)
            after[number, batch] = model.probabilities(viewed)
        photos, known = ordered.subset(range(stop)), np.s_[: number + 1, :stop]
        evidence = gate.evidence(before[known], after[known], photos)
        judgement = judge(evidence, gate.limits.max_drop)
        if stop == len(ordered) and not judgement.wants_views:
            break
        # Top-1 itself needs every photo.
        if _is_sure(judgement, gate.limits.max_drop) and not gate.limits.min_accuracy:
            break
    result = file_result(model, model.place, routes, evidence, judgement, photos)
    return replace(result, npu=model.cost, photos=stop)


def _is_sure(judgement: Judgement, max_drop: float) -> bool:
    if judgement.verdict == "failed":
        return bool(judgement.collapsed) or judgement.estimated_drop.low > max_drop
    return judgement.verdict == "passed"
