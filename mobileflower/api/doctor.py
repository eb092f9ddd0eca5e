"""Checking this machine's set-up."""

from dataclasses import dataclass

from mobileflower.checkup import (
    Check,
    check_npu,
    check_onnx2tf,
    check_packages,
    check_phones,
    check_qemu,
)
from mobileflower.errors import GateFailed, MissingError


@dataclass(frozen=True)
class Checkup:
    checks: list[Check]


class BrokenInstallation(GateFailed, MissingError):
    """`result` is the whole checkup."""

    exit_status = MissingError.exit_status


def doctor() -> Checkup:
    """Check packages, adb, phones, QEMU, the NPU's compiler and onnx2tf, and say how to mend each.

    Only a missing or broken package raises, since each of the rest serves only some commands.
    """
    packages = list(check_packages())
    result = Checkup([*packages, *check_phones(), check_qemu(), check_npu(), check_onnx2tf()])
    if broken := [check.name for check in packages if not check.ok]:
        raise BrokenInstallation(f"Mend these packages as shown: {', '.join(broken)}.", result)
    return result
