"""The overall verdict, in words."""

from collections.abc import Sequence

from mobileflower.report.report import FileResult, Parity, PhotosUsed
from mobileflower.scoring.gate import Interval, Verdict

_SEVERITY = {"passed": 0, "inconclusive": 1, "failed": 2}


def conclude(files: Sequence[FileResult], on: PhotosUsed, max_drop: float) -> tuple[Verdict, str]:
    """The worst file's verdict, and a summary that says what it was measured on."""
    worst = max(files, key=lambda f: (_SEVERITY[f.parity.verdict], f.parity.estimated_drop.value))
    parity = worst.parity
    loses = "loses" if parity.drop else "loses an estimated"
    summary = (
        f"{parity.verdict.capitalize()}: {worst.file} {loses} "
        f"{points(parity.drop or parity.estimated_drop)} of top-1 against a limit of {max_drop:g}, "
        f"and changes {parity.changed:.1f}% of the float model's answers, on {describe(on)}."
    )
    if parity.verdict == "inconclusive":
        summary += f" {_remedy(parity, on)}"
    return parity.verdict, summary


def points(interval: Interval) -> str:
    return f"{interval.value:.2f} points (95%: {interval.low:.2f} to {interval.high:.2f})"


def describe(used: PhotosUsed) -> str:
    kind = "labelled photos" if used.labelled else "unlabelled photos"
    remarks = {
        "were used in training, which flatters top-1": used.trained_on,
        "more were broken": used.broken,
        "more were left out as calibration photos": used.shared_with_calibration,
    }
    details = [used.description, *(f"{n:,} {remark}" for remark, n in remarks.items() if n)]
    return (
        f"{used.photos:,} {'synthetic images' if used.synthetic else kind} ({'; '.join(details)})"
    )


def _remedy(parity: Parity, on: PhotosUsed) -> str:
    if on.synthetic:
        return "Only real photos can pass the gate: give 300 or more with --data."
    if parity.photos_needed:
        return f"About {parity.photos_needed:,} such photos would decide it: give them with --data."
    return "The drop is too near the limit for even 100,000 photos to decide."
