"""The gates of `bench`."""

from collections.abc import Iterator, Sequence

from mobileflower.devices.timing.figures import Measurement


def breaches(
    rows: Sequence[Measurement], max_ms: float | None, max_instructions: float | None
) -> Iterator[str]:
    """A clause for each file that misses a limit on a device, even at its best thread count."""
    for file, device in dict.fromkeys((row.file, row.device) for row in rows):
        own = [row for row in rows if (row.file, row.device) == (file, device)]
        times = [row.timing.typical_ms for row in own if row.timing]
        counts = [row.instructions for row in own if row.instructions]
        if max_ms and min(times) > max_ms:
            yield f"{file} takes {min(times):.2f} ms on {device.label}, over --max-ms {max_ms:g}"
        if max_instructions and min(counts) > max_instructions:
            limit = f"--max-instructions {max_instructions:,.0f}"
            yield f"{file} takes {min(counts):,} instructions, over {limit}"
