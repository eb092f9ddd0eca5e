"""What `report.json` holds. Accuracies and shares are percentages; macro-F1 runs from 0 to 1."""

from dataclasses import dataclass, field

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.devices.timing.figures import NpuCost
from mobileflower.formats.exported import Compatibility, Structure
from mobileflower.gate.statistics import Interval, Verdict
from mobileflower.model import Ending
from mobileflower.scoring.evaluation import Mistake
from mobileflower.scoring.metrics import Scores

KIND = "export"
FORMAT_VERSION = 2


@dataclass(frozen=True)
class PhotosUsed:
    description: str
    photos: int
    labelled: bool
    synthetic: bool
    trained_on: int = 0
    """How many the model was trained on. They were left out, unless `familiar`."""
    broken: int = 0
    """How many more were skipped as broken."""
    shared_with_calibration: int = 0
    """How many more were left out because calibration used them."""
    familiar: bool = False
    """Whether the model may have been trained on them, so that top-1 could flatter it."""


@dataclass(frozen=True)
class ClassResult:
    """Without labels, a photo's class is the float model's answer, so `float_top1` is 100."""

    label: str
    photos: int
    float_top1: float
    top1: float
    beyond_noise: bool = False
    """Whether it lost more answers than chance would explain."""


@dataclass(frozen=True)
class ChangedAnswer:
    photo: str
    thumbnail: str | None
    """Relative to the folder that holds the report."""
    truth: str | None
    float_label: str
    float_score: float
    label: str
    score: float


@dataclass(frozen=True)
class Parity:
    verdict: Verdict
    photos_needed: int | None
    float_scores: Scores | None
    scores: Scores | None
    drop: Interval | None
    """In points of top-1. This and the scores are None without labels."""
    estimated_drop: Interval
    changed: float
    changed_answers: list[ChangedAnswer]
    """The costliest first, and at most 24."""
    classes: list[ClassResult]
    """The worst first."""
    collapsed: list[str] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    """The file's, against the labels or else against the float model's answers."""


@dataclass(frozen=True)
class FileResult:
    target: str
    file: str
    size_bytes: int
    route: str
    ran_on: str
    structure: Structure
    parity: Parity
    compatibility: list[Compatibility] = field(default_factory=list)
    sha256: str | None = None
    """None only in a report of format version 1."""
    precision: str | None = None
    """What it really computes in, where that isn't simply the report's precision."""
    npu: NpuCost | None = None
    photos: int | None = None
    """How many photos it ran on, if that was the NPU's simulator, which stops once it is sure."""


@dataclass(frozen=True)
class LayerError:
    layer: str
    share: float
    """Of the variance that int8 adds to the gap between the two best logits."""
    kept_in_float: bool


@dataclass(frozen=True)
class Findings:
    """What one run of the gate found."""

    verdict: Verdict
    summary: str
    """The verdict, its figures and what they were measured on, in a sentence or two."""
    max_drop: float
    measured_on: PhotosUsed
    files: list[FileResult]
    agreement: float | None
    """The share of photos on which all the files give one answer, if there are several."""


@dataclass(frozen=True)
class Report(Findings):
    arch: str
    precision: str
    calibration: PhotosUsed | None
    recovery: list[str]
    """What was done to keep accuracy, and what it costs."""
    layers: list[LayerError]
    """The worst first."""
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    ending: Ending = "softmax"
    removed: list[str] = field(default_factory=list)
    """The earlier export's model files that this one has no successor for."""
    format: str = KIND
    format_version: int = FORMAT_VERSION
    made_by: str = f"mobileflower {mobileflower.__version__}"
