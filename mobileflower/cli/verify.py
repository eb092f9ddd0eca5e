from collections.abc import Iterator
from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command
from mobileflower.cli.gate_options import gate_options
from mobileflower.cli.report_lines import compatibility_lines, report_lines


def _summary(result: Any) -> Iterator[str]:
    if hasattr(result, "verdict"):
        return report_lines(result)
    return compatibility_lines(result.compatibility)


@command(_summary)
@click.argument("out")
@click.option("--data", metavar="DATA", help="Score on these photos, not the ones kept in OUT.")
@click.option(
    "--device", metavar="SERIAL|all|emulated", help="Run the files on a phone or on emulated ARM."
)
@click.option(
    "--accelerator",
    type=click.Choice(["cpu", "npu"]),
    default="cpu",
    show_default=True,
    help="With --device emulated, npu runs the files on Qualcomm's simulator.",
)
@click.option(
    "--max-drop",
    type=float,
    metavar="POINTS",
    help="The top-1 that a file may lose.  [default: the export's]",
)
@gate_options
def verify(**arguments: Any) -> Any:
    """Check the files in the export folder OUT against their float model.

    Given any .tflite file instead, say which of Android's libraries will accept it.
    """
    return mobileflower.verify(**arguments)
