"""The overall verdict, in words."""

from collections.abc import Sequence

from mobileflower.gate.report import FileResult, Findings, Parity, PhotosUsed
from mobileflower.gate.statistics import Interval, Verdict

NO_REAL_PHOTOS = (
    "No real photos were given, so its accuracy is unchecked. Give a folder of them with --data."
)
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


def falls_short(findings: Findings) -> bool:
    """Failed, or undecided on real photos with both measures beyond the limit."""
    if findings.verdict != "inconclusive" or findings.measured_on.synthetic:
        return findings.verdict == "failed"
    return any(
        all(each.value > findings.max_drop for each in (parity.drop, parity.estimated_drop) if each)
        for parity in (file.parity for file in findings.files)
    )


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
        return NO_REAL_PHOTOS
    if parity.photos_needed:
        return f"About {parity.photos_needed:,} such photos would decide it: give them with --data."
    return "The drop is too near the limit for even 100,000 photos to decide."
