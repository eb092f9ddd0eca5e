"""A search's trials as a picture: accuracy against cost."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from mobileflower.tuning.candidates import STOCK
from mobileflower.tuning.selection import Goal, Trial


def draw_frontier(
    trials: Sequence[Trial], chosen: Trial, goal: Goal, unit: str, title: str, path: Path
) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, FormatStrFormatter, PercentFormatter

    figure = Figure((8, 4.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    by_arch = groupby(sorted(trials, key=lambda t: (t.arch, t.size, t.epochs)), lambda t: t.arch)
    for number, (arch, own) in enumerate(by_arch):
        colour = f"C{number}"
        axes.plot([], [], "o", color=colour, label=arch)
        for size, same in groupby(own, lambda trial: trial.size):
            frozen, *taught = same
            costs, scores = zip(*((t.cost, t.top1) for t in (frozen, *taught)), strict=True)
            axes.plot(costs, scores, ":", color=colour)
            axes.plot(costs[:1], scores[:1], "o", color=colour, markerfacecolor="white")
            axes.plot(costs[1:], scores[1:], "o", color=colour)
            text = f"usual recipe, {size} px" if (arch, size) == STOCK else f"{size} px"
            axes.annotate(
                text,
                (costs[0], scores[0]),
                (0, -12),
                textcoords="offset points",
                ha="center",
                size=8,
            )
    axes.plot([], [], "o", color="grey", markerfacecolor="white", label="frozen, new head")
    axes.plot([], [], "o", color="grey", label="distilled")
    axes.plot(chosen.cost, chosen.top1, "k*", markersize=17, fillstyle="none", label="chosen")
    if goal.max_drop is None:
        axes.axvline(goal.max_cost, color="grey", linestyle="--", label="limit")
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(unit, parse_math=False)
    axes.set_ylabel("top-1 of the int8 file")
    axes.margins(0.12)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(
        EngFormatter() if chosen.cost > 1e4 else FormatStrFormatter("%g")
    )
    axes.yaxis.set_major_formatter(PercentFormatter())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize=8)
    figure.savefig(path)
