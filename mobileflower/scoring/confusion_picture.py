"""A confusion matrix as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mobileflower.scoring.evaluation import Confusion

_NUMBERED_UP_TO = 25


def draw_confusion(confusion: Confusion, path: Path) -> None:
    counts, classes = np.array(confusion.counts), len(confusion.labels)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    numbered = classes <= _NUMBERED_UP_TO
    side = 4 + classes * (0.4 if numbered else 0.13)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    # The square root keeps rare mistakes visible.
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    names = [label[:30] for label in confusion.labels]
    text: dict[str, Any] = {"fontsize": 10 if numbered else 7, "parse_math": False}
    axes.set_xticks(range(classes), names, rotation=90, **text)
    axes.set_yticks(range(classes), names, **text)
    axes.set(xlabel="Answer", ylabel="True class")
    for row, column in np.argwhere(counts).tolist() if numbered else ():
        colour = "white" if shares[row, column] > 0.35 else "black"
        axes.text(column, row, str(counts[row, column]), color=colour, ha="center", va="center")
    figure.savefig(path, dpi=110)
