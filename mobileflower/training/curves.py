"""Loss and top-1 against epochs, as a picture."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from mobileflower.training.loop import Epoch


def draw_curves(history: Sequence[Epoch], path: Path) -> None:
    """A row of two charts for each phase."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    phases = [(name, list(epochs)) for name, epochs in groupby(history, lambda epoch: epoch.phase)]
    figure = Figure((9, 3 * len(phases)), layout="constrained")
    for row, (name, epochs) in zip(
        figure.subplots(len(phases), 2, squeeze=False), phases, strict=True
    ):
        numbers = range(1, len(epochs) + 1)
        for axes, measure, title in zip(row, ("loss", "top1"), ("loss", "top-1"), strict=True):
            for label, prefix in (("training", ""), ("validation", "validation_")):
                values = [getattr(epoch, prefix + measure) for epoch in epochs]
                if None not in values:
                    axes.plot(numbers, values, ".-", label=label)
            axes.set(title=f"{name.capitalize()}: {title}", xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            axes.legend()
    figure.savefig(path)
