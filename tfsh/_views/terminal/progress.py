"""A progress line on standard error, for work that turns out to be slow."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfsh._errors import Error
from tfsh._views.terminal.console import Closed, Console

_PATIENCE = 0.8  # seconds before it appears
_REFRESH = 0.1


class _Count:
    """Call it with the number of steps that were just done, and with a better estimate of the total if there is one."""

    def __init__(self, total: int | None) -> None:
        self.done, self.total = 0, total
        self.start = time.monotonic()

    def __call__(self, steps: int = 1, total: int | None = None) -> None:
        self.done += steps
        self.total = total or self.total


def _in_foreground(console: Console) -> bool:
    """From the background of a Unix shell, the line would overwrite the prompt."""
    with suppress(OSError):  # a named session has no terminal of its own to ask
        return os.tcgetpgrp(console.stderr) == os.getpgrp()
    return True


@contextmanager
def progress(console: Console | None, label: str, total: int | None, unit: str = "") -> Iterator[_Count]:
    """They may be nested, and the innermost is shown. With a `unit`, so is the rate."""
    count = _Count(total)
    if console is None or not console.can_draw(console.stderr):
        yield count
        return
    ended, footer = threading.Event(), console.footer

    def draw() -> None:
        if ended.wait(_PATIENCE):
            return
        from tfsh._views.terminal.progress_bar import ProgressBar

        bar = ProgressBar(label, unit, count.start)
        with suppress(Closed, Error):
            while True:
                if footer.owners[-1:] == [ended] and _in_foreground(console):
                    console.set_footer(bar.line(count.done, count.total, console.screen(console.stderr)))
                if ended.wait(_REFRESH):
                    break
            console.set_footer("")

    thread = threading.Thread(target=draw, daemon=True)
    footer.owners.append(ended)
    try:
        thread.start()
        yield count
    finally:
        ended.set()
        footer.owners.remove(ended)
        thread.join()
