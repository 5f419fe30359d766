"""Wrapping, and the progress line."""

import fcntl
import os
import struct
import termios
import time

from tfsh._errors import InputError
from tfsh._views.terminal.console import Console
from tfsh._views.terminal.progress_bar import ProgressBar
from tfsh._views.terminal.screen import Screen, wrap


def test_a_long_word_stays_whole():
    assert wrap("see [the] /a/very/long/path/to/it now, 名前 名前", 12) == [
        "see [the]",
        "/a/very/long/path/to/it",
        "now, 名前",
        "名前",
    ]


def test_notes_and_hints_break_between_words_but_a_command_does_not():
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 24, 0, 0))
    console = Console((None, theirs, theirs), {})
    console.note("restored every variable by name")
    console.error(
        InputError("the checkpoint is incomplete", "copy all of its shards too\ntfsh run model --checkpoint x")
    )
    shown = b""
    while not shown.endswith(b"x\r\n"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.decode().splitlines() == [
        "note: restored every",
        "      variable by name",
        "error: the checkpoint is",
        "       incomplete",
        "  copy all of its shards",
        "  too",
        "  tfsh run model --checkpoint x",
    ]


def test_the_progress_line_has_the_rate_and_the_time_left():
    bar = ProgressBar("scoring", "rows", time.monotonic())
    bar.line(1000, 4000, Screen())
    text = bar.line(2500, 5000, Screen(unicode=False))
    assert text.isascii() and "2,500 of 5,000 rows, " in text and " rows/s " in text and text.endswith(" left")
    assert len(bar.line(2600, 5000, Screen(width=30))) < 30
