"""The errors that users see. Each message is one line: the cause, then the next step."""

from typing import Any


class MobileflowerError(Exception):
    exit_status = 2


class GateFailed(MobileflowerError):
    """A measurement missed its limit. `result` is what the command would have returned."""

    exit_status = 1

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class InputError(MobileflowerError):
    """Bad input or usage."""

    exit_status = 2


class MissingError(MobileflowerError):
    """The environment lacks something: adb, a phone, a download."""

    exit_status = 3
