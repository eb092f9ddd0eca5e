"""Find the faults in a dataset."""

from pathlib import Path

from mobileflower.auditing.features import check_size, features_of
from mobileflower.auditing.findings import PAGE, Audit, audit_of, check_auditable, groups_of
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.screening import without_broken


def audit(
    data: str | Path, *, size: int = 112, out: str | Path | None = None, overwrite: bool = False
) -> Audit:
    """List likely wrong labels, copies, strays, and classes that are too small or too alike.

    The photos are looked at with `size` pixels to a side, and nothing in `data` changes. `out`
    receives `audit.html` and `audit.json`.
    """
    check_size(size)
    with PAGE.claiming(out, overwrite, data):
        dataset = open_dataset(data)
        check_auditable(dataset.everything)
        photos = without_broken(dataset.everything)
        split_of = {p.name: split for split, part in dataset.splits.items() for p in part.photos}
        found = audit_of(photos, features_of(photos, size), groups_of(photos), split_of)
        if out:
            PAGE.publish(out, found, photos)
        return found
