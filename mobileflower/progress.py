"""Progress on standard error. The Python API is silent unless `show()` is called."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_shown = False
_stream: TextIO | None = None


def show(shown: bool = True) -> None:
    global _shown
    _shown = shown


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    global _stream
    _stream = stream
    try:
        yield
    finally:
        _stream = None


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name can't steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def note(text: str) -> None:
    if _shown:
        # A reader that has left is no reason to stop the work.
        with suppress(BrokenPipeError):
            print(printable(text), file=_stream or sys.stderr, flush=True)


def track[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items` under a progress bar."""
    if not (_shown and (_stream or sys.stderr).isatty()):
        yield from items
        return
    import rich.progress
    from rich.console import Console
    from rich.markup import escape

    console = Console(file=_stream or sys.stderr)
    yield from rich.progress.track(
        items, escape(printable(description)), total, console=console, transient=True
    )
