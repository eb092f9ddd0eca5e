"""Choosing the label of each of a model's outputs."""

from collections.abc import Sequence
from pathlib import Path

from mobileflower import progress
from mobileflower.data.labels.files import clean_labels, read_labels
from mobileflower.errors import InputError

Labels = str | Path | Sequence[str]


def output_labels(
    outputs: int, given: Labels | None, stored: Sequence[str] = (), classes: Sequence[str] = ()
) -> tuple[str, ...]:
    """The `given` labels, else those `stored` with the model, else the photos' `classes`."""
    if len(stored) != outputs:
        stored = ()
    if isinstance(given, str | Path):
        names = read_labels(Path(given).expanduser())
        _check_count(len(names), outputs, f"{given} has", list(names.values()))
        return _in_output_order(names, Path(given), stored, classes)
    if given is not None:
        _check_count(len(given), outputs, "There are", given)
        return clean_labels(given)
    if stored and not (_numeric(stored) and len(classes) == outputs and not _numeric(classes)):
        return clean_labels(stored)
    if not classes:
        progress.note("The outputs are labelled with their numbers. Name them with --labels FILE.")
        return tuple(map(str, range(outputs)))
    if len(classes) != outputs:
        raise InputError(
            f"The photos have {len(classes):,} classes, but the model has {outputs:,} outputs. "
            "Name its outputs with --labels FILE."
        )
    return clean_labels(classes)


def _check_count(count: int, outputs: int, subject: str, names: Sequence[str]) -> None:
    if count != outputs:
        first = f" If {names[0]!r} isn't a class, remove it." if count == outputs + 1 else ""
        raise InputError(
            f"{subject} {count:,} labels, but the model has {outputs:,} outputs. "
            f"List one label for each output, in order.{first}"
        )


def _numeric(names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, names))


def _in_output_order(
    names: dict[int, str], file: Path, stored: Sequence[str], classes: Sequence[str]
) -> tuple[str, ...]:
    """Numbers from 1 may be those of class folders, which PyTorch sorts as text: 1, 10, 2."""
    by_number = tuple(names.values())
    if 0 in names:
        return by_number
    for folders in (stored, classes):
        if _numeric(folders) and sorted(map(int, folders)) == list(names):
            return tuple(names[int(folder)] for folder in folders)
    by_text = tuple(names[number] for number in sorted(names, key=str))
    if tuple(classes) == by_text:
        return by_text
    if by_text != by_number and not classes and file.suffix.lower() == ".json":
        raise InputError(
            f"{file} counts from 1, so the model's second output could be class 2 or, if it was "
            "trained on numbered folders, class 10. Give those folders as the photos, or list "
            "the labels in the order of the outputs."
        )
    return by_number
