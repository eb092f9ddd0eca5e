from collections.abc import Iterator
from typing import TYPE_CHECKING

import mobileflower
from mobileflower.cli.command import command, table

if TYPE_CHECKING:
    from mobileflower.api.doctor import Checkup


def _summary(result: Checkup) -> Iterator[str]:
    rows = []
    for check in result.checks:
        rows.append(("ok" if check.ok else "missing", check.name, check.found))
        if check.remedy:
            rows.append(("", "", check.remedy))
    return table(rows)


@command(_summary)
def doctor() -> Checkup:
    """Check packages, adb, phones, QEMU, the NPU and onnx2tf, and say how to mend each."""
    return mobileflower.doctor()
