"""What a search tries, and on how many photos."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

from mobileflower.errors import InputError
from mobileflower.training.hardware import Hardware
from mobileflower.training.partition import Partition
from mobileflower.training.plan import Plan, make_plan

STOCK = ("mobilenet_v2", 224)
"""The usual recipe, frozen under a new head. Every default search measures it for comparison."""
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


def candidate_plans(
    archs: Sequence[str],
    sizes: Sequence[int],
    weights: str | Path | None,
    teacher: str | Path | None,
    teacher_weights: str | Path | None,
) -> list[Plan]:
    archs = [archs] if isinstance(archs, str) else archs
    if weights and len(archs) != 1:
        raise InputError("--weights are one network's. Name it with one --arch.")
    if teacher == "none":
        raise InputError("tune distils, so it needs a teacher. Name one, or use train.")
    candidates: Sequence[tuple[str, int]] = _CANDIDATES
    if archs or sizes:
        usual = [arch for arch, _ in _CANDIDATES]
        candidates = list(product(archs or usual, sorted(sizes) or (96, 128, 160, 192, 224)))
    return [
        make_plan(
            arch,
            "distill",
            size=size,
            weights=weights,
            teacher=teacher,
            teacher_weights=teacher_weights,
        )
        for arch, size in dict.fromkeys(candidates)
    ]


def affordable_photos(parts: Partition, minutes: float, hardware: Hardware, seed: int) -> Partition:
    if hardware.processes > 1:
        raise InputError("tune runs as one process. Start it without torchrun.")
    if not parts.validation:
        raise InputError("tune needs validation photos. Add photos, or change --split.")
    on_processor = hardware.device.type == "cpu"
    pace = _PHOTOS_A_CORE_MINUTE * torch.get_num_threads() if on_processor else _PHOTOS_A_GPU_MINUTE
    return parts.at_most(round(pace * minutes), seed)
