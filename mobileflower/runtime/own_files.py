"""Telling our own exported files from damaged and foreign ones."""

import json
from pathlib import Path

from mobileflower.data.preprocessing import Preprocessing
from mobileflower.errors import InputError


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short, or isn't a {path.suffix} model. Export it again.")


def foreign(path: Path) -> InputError:
    return InputError(
        f"{path} wasn't made by mobileflower, so its labels and preprocessing are unknown. "
        "Make it with `mobileflower export`."
    )


def stored_preprocessing(metadata: str, path: Path) -> Preprocessing:
    try:
        return Preprocessing.from_json(json.loads(metadata))
    except (ValueError, KeyError, TypeError) as error:
        raise foreign(path) from error
