from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mobileflower
from mobileflower.cli.command import command, table

if TYPE_CHECKING:
    from mobileflower.api.bench import Bench
    from mobileflower.devices.timing.figures import Measurement

_TIMES = ("load_ms", "first_ms", "median_ms", "p90_ms", "p99_ms", "spread_ms")
_DELEGATION = {"whole": "whole graph", "part": "part of the graph"}


class _Counts(click.ParamType):
    name = "counts"

    def convert(self, value: str, param: Any, ctx: Any) -> list[int]:
        return [click.INT(count, param, ctx) for count in value.split(",")]


def _summary(result: Bench) -> Iterator[str]:
    for device in dict.fromkeys(row.device for row in result.measurements):
        rows = [row for row in result.measurements if row.device == device]
        yield device.description
        if device.kind != "phone":
            yield "These figures are not a phone's latency."
        if rows[0].npu:
            yield from _estimates(rows)
        else:
            yield from _instructions(rows) if device.kind == "emulated" else _timings(rows)
        yield ""
    for name in result.cleaned:
        yield f"Removed mobileflower's files from {name}."
    for page in result.pages:
        yield f"Report: {page}"


def _instructions(rows: list[Measurement]) -> Iterator[str]:
    cells = [(row.file, _size(row), row.runtime, f"{row.instructions:,}") for row in rows]
    return table([("file", "MB", "runtime", "ARM instructions per photo"), *cells])


def _estimates(rows: list[Measurement]) -> Iterator[str]:
    cells = [
        (
            row.file,
            _size(row),
            row.runtime,
            f"{cost.taken} of {cost.operators}",
            _figure(cost.bytes_moved and cost.bytes_moved / 1e6, 2),
            f"{cost.estimated_cycles:,}" if cost.estimated_cycles else "-",
            row.reason or "",
        )
        for row in rows
        if (cost := row.npu)
    ]
    header = "file", "MB", "runtime", "operators taken", "MB moved", "estimated cycles", ""
    yield from table([header, *cells])
    yield "Cycles are the compiler's estimate for a Hexagon v73, the 8 Gen 2's NPU."


def _timings(rows: list[Measurement]) -> Iterator[str]:
    header = ["file", "MB", "runtime", "threads", "runs", *(n.replace("_", " ") for n in _TIMES)]
    cells = [
        [
            row.file,
            _size(row),
            row.runtime,
            str(row.threads),
            str(row.timing.runs),
            *(_figure(getattr(row.timing, name), 2) for name in _TIMES),
            _figure(row.timing.peak_mb, 0),
            "; ".join(_remarks(row)),
        ]
        for row in rows
        if row.timing
    ]
    return table([[*header, "peak MB", ""], *cells])


def _remarks(row: Measurement) -> Iterator[str]:
    if row.delegation:
        yield f"{row.accelerator.upper()}: {_DELEGATION[row.delegation]}"
    if row.reason:
        yield row.reason
    if row.timing and row.timing.median_ms is None:
        yield f"mean {row.timing.mean_ms:.2f} ms"
    if row.temperature_c is not None:
        yield f"{row.temperature_c:.0f} C"
    if row.throttling:
        yield f"THROTTLED: {', '.join(row.throttling)}"


def _size(row: Measurement) -> str:
    return f"{row.size_bytes / 1e6:.2f}"


def _figure(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


@command(_summary)
@click.argument("models", nargs=-1, metavar="OUT|FILE...")
@click.option(
    "--device",
    metavar="SERIAL|all|emulated|host",
    help="Where to run. Default: ANDROID_SERIAL, or the only phone.",
)
@click.option(
    "--threads",
    type=_Counts(),
    multiple=True,
    metavar="N ...",
    help="Thread counts to time. Default: 1 2 4.",
)
@click.option(
    "--accelerator", type=click.Choice(["cpu", "gpu", "npu"]), default="cpu", show_default=True
)
@click.option("--runs", type=int, help="Timed runs. Default: 200, or as many as fit in 10 s.")
@click.option("--max-ms", type=float, help="Exit 1 if a file's best median is above this.")
@click.option(
    "--max-instructions",
    type=float,
    metavar="COUNT",
    help="With --device emulated: exit 1 above this count, such as 50e6.",
)
@click.option(
    "--max-cycles",
    type=float,
    metavar="COUNT",
    help="With --device emulated --accelerator npu: exit 1 above this estimate, such as 3e5.",
)
@click.option(
    "--soc", metavar="CHIP", help="The simulated NPU's chip, for a .tflite. Default: SM8650."
)
@click.option(
    "--runner", type=Path, metavar="PATH", help="Your own benchmark_model or executor_runner."
)
@click.option("--cross-check", is_flag=True, help="Also time with Google's benchmark_model.")
@click.option("--clean", is_flag=True, help="Remove mobileflower's files from the phone.")
def bench(models: tuple[str, ...], threads: tuple[list[int], ...], **options: Any) -> Bench:
    """Measure exported models on a phone, through adb."""
    # click gives an option one value, so the rest of `--threads 1 2 4` arrives as arguments.
    more = [word for word in models if threads and word.isdecimal() and not Path(word).exists()]
    counts = [count for group in threads for count in group] + [int(word) for word in more]
    files = [word for word in models if word not in more]
    return mobileflower.bench(files, threads=counts or None, **options)
