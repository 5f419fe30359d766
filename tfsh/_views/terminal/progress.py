"""A progress line on standard error, for work that turns out to be slow."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tfsh._errors import Error
from tfsh._views.terminal.console import Closed, Console
from tfsh._views.terminal.screen import Line, cut

_PATIENCE = 0.8  # seconds before it appears
_BAR = 20


def _line(label: str, done: int, total: int | None, seconds: float) -> Line:
    filled = min(done * _BAR // total, _BAR) if total else 0
    count = f"{done:,} of {total:,}  " if total else f"{done:,}  " if done else ""
    rest = "░" * (_BAR - filled) + "  " if total else ""
    return [f"{label}  ", ("█" * filled, "bar"), (f"{rest}{count}{seconds:.1f} s", "quiet")]


def _may_draw(console: Console) -> bool:
    """Not from the background of a Unix shell, whose prompt it would overwrite."""
    with suppress(OSError):  # a named session has no terminal of its own to ask
        return os.tcgetpgrp(console.stderr) == os.getpgrp()
    return True


@contextmanager
def progress(console: Console | None, label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """They may be nested, and the innermost is shown."""
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1

    if console is None or not os.isatty(console.stderr) or console.environment.get("TERM", "dumb") == "dumb":
        yield advance
        return
    ended, start, footer = threading.Event(), time.monotonic(), console.footer

    def draw() -> None:
        pause = _PATIENCE
        with suppress(Closed, Error):
            while not ended.wait(pause):
                screen, pause = console.screen(console.stderr), 0.1
                if footer.owners[-1:] == [ended] and _may_draw(console):
                    line = _line(label, done, total, time.monotonic() - start)
                    console.set_footer(screen.render(cut(line, screen.width - 1)))
            console.set_footer("")

    thread = threading.Thread(target=draw, daemon=True)
    footer.owners.append(ended)
    try:
        thread.start()
        yield advance
    finally:
        ended.set()
        footer.owners.remove(ended)
        thread.join()
