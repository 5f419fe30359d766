"""A progress line on standard error, for work that turns out to be slow."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tfsh._errors import Error
from tfsh._views.console import Closed, Console
from tfsh._views.screen import Line, cut

_PATIENCE = 0.8  # seconds before it appears
_BAR = 20


@contextmanager
def progress(console: Console | None, label: str, total: int | None) -> Iterator[Callable[[], None]]:
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1

    if console is None or not os.isatty(console.stderr) or console.environment.get("TERM", "dumb") == "dumb":
        yield advance
        return
    ended, start = threading.Event(), time.monotonic()

    def draw() -> None:
        screen, shown = console.screen(console.stderr), False
        with suppress(Closed, Error):
            while not ended.wait(0.1 if shown else _PATIENCE):
                filled = done * _BAR // total if total else 0
                count = f"{done:,} of {total:,}  " if total else f"{done:,}  " if done else ""
                line: Line = [
                    f"{label}  ",
                    ("█" * filled, "bar"),
                    ("░" * (_BAR - filled) + "  " if total else "", "quiet"),
                ]
                text = screen.render(
                    cut([*line, (f"{count}{time.monotonic() - start:.1f} s", "quiet")], screen.width - 1)
                )
                console.write(f"\r{text}\x1b[K".encode(), console.stderr)
                shown = True
            if shown:
                console.write(b"\r\x1b[K", console.stderr)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        ended.set()
        thread.join()
