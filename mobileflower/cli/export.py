from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command
from mobileflower.cli.gate_options import gate_options
from mobileflower.cli.model_options import model_options
from mobileflower.cli.report_lines import export_lines
from mobileflower.formats.registry import FORMATS


@command(export_lines)
@click.argument("model", required=False)
@click.option(
    "--target",
    "targets",
    type=click.Choice(list(FORMATS)),
    multiple=True,
    default=["tflite"],
    show_default=True,
    help="The format to write. Repeat it for several.",
)
@click.option(
    "--soc",
    multiple=True,
    metavar="CHIP",
    help="Also compile for this Snapdragon's NPU, such as SM8650 or '8 Gen 3'. It repeats.",
)
@click.option("-o", "--out", default="out", show_default=True, help="The export folder.")
@click.option(
    "--calibration",
    metavar="DATA",
    help="Photos to calibrate on, or 'synthetic'. They need no labels. A run has its own.",
)
@click.option("--data", metavar="DATA", help="Photos for the gate to score on.")
@click.option(
    "--max-drop",
    type=float,
    default=1.0,
    show_default=True,
    metavar="POINTS",
    help="The top-1 that a file may lose. 100 lets any model through.",
)
@gate_options
@click.option(
    "--precision",
    type=click.Choice(["int8", "float16", "float32"]),
    default="int8",
    show_default=True,
    help="The float files are for comparison.",
)
@model_options
@click.option("--overwrite", is_flag=True, help="Write into a folder that holds other files.")
def export(**arguments: Any) -> Any:
    """Quantize MODEL, write it for a phone, and prove that accuracy held.

    MODEL is a run folder, a checkpoint, timm:NAME or an .onnx file. Left out, it is the built-in
    flower classifier.
    """
    return mobileflower.export(**arguments)
