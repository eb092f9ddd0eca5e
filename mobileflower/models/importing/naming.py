"""Choosing the label of each of a model's outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mobileflower import progress
from mobileflower.data.labels.files import clean_labels, read_labels
from mobileflower.data.labels.matching import match_classes
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.models.options import Labels


def output_labels(
    outputs: int, given: Labels | None, stored: Sequence[str] = (), classes: Sequence[str] = ()
) -> tuple[str, ...]:
    """The `given` labels, else those `stored` with the model, else the photos' `classes`.

    One output stands for two classes, and is the chance of the second.
    """
    single, outputs = outputs == 1, max(2, outputs)
    stored = _paired(stored) if single else stored
    stored = clean_labels(stored, number_repeats=True) if len(stored) == outputs else ()
    if given is not None:
        return _from_user(given, outputs, single, stored, classes)
    if stored and not (_numeric(stored) and len(classes) == outputs and not _numeric(classes)):
        return stored
    if not classes:
        progress.note("The outputs are labelled with their numbers. Name them with --labels FILE.")
        return tuple(map(str, range(outputs)))
    if len(classes) != outputs:
        raise InputError(
            f"The photos have {len(classes):,} classes, but the model has {outputs:,} outputs. "
            "Name its outputs with --labels FILE."
        )
    return clean_labels(classes)


def _from_user(
    given: Labels, outputs: int, single: bool, stored: Sequence[str], classes: Sequence[str]
) -> tuple[str, ...]:
    in_file = isinstance(given, str | Path)
    if isinstance(given, str | Path):
        names = read_labels(Path(given).expanduser())
    else:
        names = _numbered(given) if isinstance(given, Mapping) else dict(enumerate(given))
    if single and len(names) == 1:
        names = dict(enumerate(_paired(list(names.values()))))
    _check_count(len(names), outputs, f"{given} has" if in_file else "There are", [*names.values()])
    source = str(given) if in_file else "The map of labels"
    as_map = not in_file or source.lower().endswith(".json")
    labels = clean_labels(_in_output_order(names, source, as_map, stored, classes))
    _check_order(labels, stored)
    return labels


def _numbered(given: Mapping[Any, Any]) -> dict[int, str]:
    if not any(isinstance(value, str) for value in given.values()):
        given = {number: name for name, number in given.items()}
    names = {int(number): name for number, name in given.items() if str(number).isdecimal()}
    if not names or sorted(names) not in ([*range(len(given))], [*range(1, len(given) + 1)]):
        raise InputError("The labels don't number the classes once each, from 0 or 1. Give a list.")
    return dict(sorted(names.items()))


def _check_order(labels: Sequence[str], stored: Sequence[str]) -> None:
    """New names may replace the model's own, but none of its own may move to another output."""
    if _numeric(labels) != _numeric(stored) or not stored:
        return
    places = match_classes(PhotoSet((), tuple(labels), ""), stored)
    for output, place in enumerate(places):
        if place not in (None, output):
            raise InputError(
                f"The labels put {labels[output]!r} at output {output}, but the model was trained "
                f"with it at output {place}. List them in the model's order, or leave --labels out."
            )


def _paired(names: Sequence[str]) -> Sequence[str]:
    return (f"not {names[0]}", names[0]) if len(names) == 1 else names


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
    names: dict[int, str], source: str, as_map: bool, stored: Sequence[str], classes: Sequence[str]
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
    if by_text != by_number and not classes and as_map:
        raise InputError(
            f"{source} counts from 1, so the model's second output could be class 2 or, if it was "
            "trained on numbered folders, class 10. Give those folders as the photos, or list "
            "the labels in the order of the outputs."
        )
    return by_number
