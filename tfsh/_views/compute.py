"""Ops, handles and the parts of a parallel value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from tfsh._runtime.handles import Parallel
from tfsh._views.screen import Line, Screen, table
from tfsh._views.tensor import Display, tensors_view

_NARROWEST = 30


def parts_view(
    values: Mapping[str, Parallel], devices: Sequence[str], screen: Screen, display: Display
) -> Iterator[Line]:
    """A column for each device, in as many rows of columns as the width needs."""
    across = max(min(len(devices), screen.width // _NARROWEST), 1)
    rows = -(-len(devices) // across)
    narrow = screen._replace(width=(screen.width + 3) // across - 5, height=max(screen.height // rows - 1, 8))
    for start in range(0, len(devices) if values else 0, across):
        columns: list[list[Line]] = []
        for at in range(start, min(start + across, len(devices))):
            lines = tensors_view({name: each.parts[at] for name, each in values.items()}, narrow, display)
            columns.append([[(devices[at], "title")], *map(narrow.fit, lines)])
        bars: list[Line] = [[("│", "quiet")]] * max(map(len, columns))
        spaced = [each for column in columns for each in (bars, column)][1:]
        yield from table(zip_longest(*spaced, fillvalue=""))
