"""What the user requires of the files, and the verdict in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mobileflower.errors import InputError
from mobileflower.gate.report import FileResult, Findings, Parity, PhotosUsed
from mobileflower.gate.statistics import SEVERITY, Interval, Verdict

NO_REAL_PHOTOS = (
    "No real photos were given, so its accuracy is unchecked. Give a folder of them with --data."
)
_CLASSES_NAMED = 3


@dataclass(frozen=True)
class Limits:
    max_drop: float = 1.0
    min_accuracy: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop <= 100:
            raise InputError(f"--max-drop is {self.max_drop:g}. Give 0 to 100 points of top-1.")
        # Under 1 it is surely a fraction, which nearly any model would pass.
        if self.min_accuracy is not None and not 1 <= self.min_accuracy <= 100:
            raise InputError(f"--min-accuracy is {self.min_accuracy:g}. Give 1 to 100 percent.")

    def check_measurable(self, used: PhotosUsed) -> None:
        if self.min_accuracy and (used.familiar or not used.labelled):
            raise InputError(
                "--min-accuracy needs labelled photos that the model wasn't trained on. Give them "
                "with --data, in a folder for each class."
            )

    def too_inaccurate(self, files: Sequence[FileResult]) -> str | None:
        top1, name = min((f.parity.scores.top1 if f.parity.scores else 100, f.file) for f in files)
        if self.min_accuracy and top1 < self.min_accuracy:
            return f"{name} gets {top1:.2f}%, under --min-accuracy {self.min_accuracy:g}"
        return None

    def objection(self, findings: Findings, remedy: str) -> str | None:
        """Why the command must exit 1, if it must. `remedy` is for a file that lost too much."""
        if collapsed := next((f for f in findings.files if f.parity.collapsed), None):
            return f"{collapsed.file} {_collapse(collapsed.parity)}. {remedy}"
        if lost_too_much(findings):
            return f"The drop is beyond --max-drop {self.max_drop:g}. {remedy}"
        if shortfall := self.too_inaccurate(findings.files):
            return f"{shortfall}. Train on more photos, or with a larger --arch."
        if self.strict and findings.verdict == "inconclusive":
            return "The gate is inconclusive, which --strict refuses. Give more photos with --data."
        return None


def lost_too_much(findings: Findings) -> bool:
    return any(file.parity.verdict == "failed" for file in findings.files)


def conclude(files: Sequence[FileResult], on: PhotosUsed, limits: Limits) -> tuple[Verdict, str]:
    """The worst file's verdict, and a summary that says what it was measured on."""
    worst = max(
        files, key=lambda f: (SEVERITY.index(f.parity.verdict), f.parity.estimated_drop.value)
    )
    parity, on = worst.parity, replace(on, photos=worst.photos or on.photos)
    place = f" on the {worst.ran_on}" if worst.photos else ""
    changes = (
        f"changes {parity.changed:.1f}% of the float model's answers{place}, on {describe(on)}."
    )
    if parity.collapsed:
        return "failed", f"Failed: {worst.file} {_collapse(parity)}, and {changes}"
    if parity.verdict != "failed" and (shortfall := limits.too_inaccurate(files)):
        return "failed", f"Failed: {shortfall}, on {describe(on)}."
    if on.synthetic:
        remedy = NO_REAL_PHOTOS * (parity.verdict != "failed")
        return (
            parity.verdict,
            f"{parity.verdict.capitalize()}: {worst.file} {changes} {remedy}".strip(),
        )

    # Labels on a few photos can say anything, so the tighter of the two witnesses speaks.
    drop, estimate = parity.drop, parity.estimated_drop
    tighter = drop and not on.familiar and drop.high - drop.low < estimate.high - estimate.low
    if drop and (tighter or drop.low > limits.max_drop):
        loses = f"loses {points(drop)}"
    else:
        loses = f"loses an estimated {points(estimate)}"
    summary = (
        f"{parity.verdict.capitalize()}: {worst.file} {loses} of top-1 against a limit of "
        f"{limits.max_drop:g}, and {changes}"
    )
    if parity.verdict == "inconclusive":
        summary += f" {_remedy(parity)}"
    return parity.verdict, summary


def points(interval: Interval) -> str:
    return f"{interval.value:.2f} points (95%: {interval.low:.2f} to {interval.high:.2f})"


def describe(used: PhotosUsed) -> str:
    kind = "labelled photos" if used.labelled else "unlabelled photos"
    trained = "were used in training" if used.familiar else "more were left out as training photos"
    remarks = {
        trained: used.trained_on,
        "more were broken": used.broken,
        "more were left out as calibration photos": used.shared_with_calibration,
    }
    details = [used.description, *(f"{n:,} {remark}" for remark, n in remarks.items() if n)]
    if used.familiar and used.labelled:
        details.append("top-1 flatters the model if it was trained on them")
    return (
        f"{used.photos:,} {'synthetic images' if used.synthetic else kind} ({'; '.join(details)})"
    )


def _collapse(parity: Parity) -> str:
    named, others = parity.collapsed[:_CLASSES_NAMED], len(parity.collapsed) - _CLASSES_NAMED
    return f"no longer recognises {', '.join(named)}" + f" and {others} more" * (others > 0)


def _remedy(parity: Parity) -> str:
    if parity.photos_needed:
        return f"About {parity.photos_needed:,} such photos would decide it: give them with --data."
    return "It is near the limit. To decide, give thousands of unseen, labelled photos with --data."
