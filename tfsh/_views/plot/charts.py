"""Histograms and lines in the terminal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from tfsh._values.stats import Summary
from tfsh._views.plot.data import Bins, Series, extent, ticks, trace
from tfsh._views.tensor.cells import number_text
from tfsh._views.terminal.screen import Line, Screen, Span

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = " ___::###"
_COLOURS = ("blue", "green", "magenta", "cyan", "yellow", "default")
_MARKERS = "*o+x#@"
_BRAILLE = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def merged(cells: Sequence[tuple[str, str]]) -> list[Span]:
    """Characters and their styles, as the fewest spans and without trailing blanks."""
    end = len(cells)
    while end and cells[end - 1] == (" ", ""):
        end -= 1
    runs = (("".join(text for text, _ in run), style) for style, run in groupby(cells[:end], key=lambda cell: cell[1]))
    return [(text, style) if style else text for text, style in runs]


def _height(screen: Screen) -> int:
    return max(min(screen.height - 7, 10 + screen.width // 30), 4)


def _frame(
    rows: list[list[Span]],
    labels: dict[int, str],
    marks: list[tuple[int, str]],
    columns: int,
    broken: Sequence[int] = (),
) -> Iterator[Line]:
    """`rows` between their axes. `labels` are by row, and `marks` and `broken` by column."""
    margin = max(map(len, labels.values())) + 2
    for at, row in enumerate(rows):
        yield [(f"{labels.get(at, ''):>{margin}} {'┼' if at in labels else '│'}", "quiet"), *row]
    axis, captions = [("─", "quiet")] * columns, ""
    for column, text in marks:
        start = min(margin + 2 + column - len(text) // 2, margin + 2 + columns - len(text))
        if start > len(captions):
            axis[column] = ("┬", "quiet")
            captions = captions.ljust(start) + text
    for column in broken:
        axis[column] = ("!", "bad")
    yield [(f"{'':>{margin}} ┼", "quiet"), *merged(axis)]
    yield [(captions, "quiet")]


def draw_histogram(binned: Callable[[int], Bins], screen: Screen) -> Iterator[Line]:
    room, height = max(min(screen.width, 140) - 16, 9), _height(screen)
    bins = binned(room)
    top, thick = max(*bins.counts, 1), min(room // len(bins.counts), 8)
    eighths = [math.ceil(count / top * height * 8) for count in bins.counts]
    glyphs, gap = _EIGHTHS if screen.unicode else _ASCII_EIGHTHS, int(thick > 2)
    rows: list[list[Span]] = []
    for floor in reversed(range(0, height * 8, 8)):
        text = "".join(glyphs[min(max(level - floor, 0), 8)] * (thick - gap) + " " * gap for level in eighths)
        rows.append([(text.rstrip(), "bar")])
    columns = thick * len(bins.counts)
    marks = [
        (min(int(place * columns - gap / 2 + 0.01), columns - 1), text)
        for place, text in ticks(bins.low, bins.high, max(columns // 8, len(eighths) * gap * bins.whole), bins.whole)
    ]
    return _frame(rows, {0: f"{top:,}", height - 1: "0"}, [(max(at, 0), text) for at, text in marks], columns)


def draw_lines(series: Series, summary: Summary, screen: Screen) -> Iterator[Line]:
    low, high = extent(summary)
    height = _height(screen)
    precision = next((digits for digits in range(4, 17) if number_text(low, digits) != number_text(high, digits)), 17)
    labels = {0: number_text(high, precision), height - 1: number_text(low, precision)}
    if low < 0 < high:
        labels.setdefault(int(high / 2 / (high / 2 - low / 2) * height), "0")
    columns = max(screen.width - max(map(len, labels.values())) - 5, 8)
    # Braille has eight dots to a cell, but without colour only letters tell several lines apart.
    braille = screen.unicode and bool(screen.colors or not series.labels)
    down, across = (4, 2) if braille else (1, 1)
    dots, owners = np.zeros((height, columns), int), np.zeros((height, columns), int)
    broken = np.zeros(columns, bool)
    levels = np.arange(height * down)[::-1, np.newaxis]
    for at, row in enumerate(series.rows):
        least, most, gaps = trace(row, columns * across, low, high)
        bottom, top = (np.minimum(np.floor(edge * len(levels)), len(levels) - 1) for edge in (least, most))
        cells = ((levels >= bottom) & (levels <= top)).reshape(height, down, columns, across)
        drawn = (cells * _BRAILLE[:down, np.newaxis, :across]).sum(axis=(1, 3))
        dots |= drawn
        owners[drawn > 0] = at
        broken |= gaps.reshape(columns, across).any(axis=1)
    rows = [
        merged(
            [
                (chr(0x2800 + bits) if braille else _MARKERS[owner], _COLOURS[owner]) if bits else (" ", "")
                for bits, owner in zip(*pair, strict=True)
            ]
        )
        for pair in zip(dots.tolist(), owners.tolist(), strict=True)
    ]
    last = max(series.rows.shape[1] - 1, 1)
    marks = [(round(place * (columns - 1)), text) for place, text in ticks(0, last, columns // 8, whole=True)]
    yield from _frame(rows, labels, marks, columns, np.flatnonzero(broken).tolist())
    legend: list[Span] = []
    for at, label in enumerate(series.labels):
        legend += ["  ", ("─" if braille else _MARKERS[at], _COLOURS[at]), f" {label}"]
    if broken.any():
        legend += ["  ", ("!", "bad"), " not finite"]
    if legend:
        yield screen.fit(legend)
