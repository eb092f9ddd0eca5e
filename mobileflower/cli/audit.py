from collections.abc import Iterator
from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command, table

_ROWS = 10


def _summary(result: Any) -> Iterator[str]:
    yield f"{result.photos:,} photos in {result.classes:,} classes ({result.data})"
    sections = {
        ("Likely wrong labels", "Label", "Suggested", "Score"): [
            [each.photo, each.label, each.suggested, f"{each.suggested_score:.0%}"]
            for each in result.wrong_labels
        ],
        ("Groups of copies", "", ""): [_copies(each) for each in result.copies],
        ("Strays", "Likeness"): [[each.photo, f"{each.likeness:.2f}"] for each in result.strays],
        ("Small classes", "Photos"): [
            [each.label, str(each.photos)] for each in result.small_classes
        ],
        ("Classes that look alike", "Mixed up"): [
            [" and ".join(each.labels), f"{each.mixed_up:.0f}%"] for each in result.alike_classes
        ],
        ("Broken photos",): [[name] for name in result.broken],
    }
    for (title, *columns), rows in sections.items():
        if rows:
            yield ""
            yield from table([[f"{title}: {len(rows):,}", *columns], *rows[:_ROWS]])
    yield ""
    if not any(sections.values()):
        yield "Nothing stands out."
    elif click.get_current_context().params["out"] is None:
        yield "Add -o DIR to see these photos on a page, or --json for the whole lists."


def _copies(group: Any) -> list[str]:
    more = f" and {len(group.photos) - 2:,} more" if group.photos[2:] else ""
    faults = ["labels differ"] * (len(group.labels) > 1) + ["across splits"] * (
        len(group.splits) > 1
    )
    return [group.photos[0], group.photos[1] + more, ", ".join(faults)]


@command(_summary)
@click.argument("data")
@click.option("-o", "--out", metavar="DIR", help="Write the findings, and a page of their photos.")
@click.option(
    "--size",
    default=112,
    show_default=True,
    metavar="PX",
    help="How closely to look, in multiples of 14. Try 168 if fine detail tells classes apart.",
)
@click.option("--overwrite", is_flag=True, help="Write into a folder that holds other files.")
def audit(**arguments: Any) -> Any:
    """Find wrong labels, copies, strays, and classes that are too small or too alike.

    DATA is a folder, a TFRecord file or a public set's name. Nothing in it is changed.
    """
    return mobileflower.audit(**arguments)
