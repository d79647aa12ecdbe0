"""Progress bars for long work. They show on a terminal, and never in a log or a notebook."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_showing = threading.Lock()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount of work just done. Only the outermost bar shows."""
    console = Console(stderr=True, force_jupyter=False)
    if not console.file.isatty() or not _showing.acquire(blocking=False):
        yield lambda amount: None
        return
    try:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
    finally:
        _showing.release()
