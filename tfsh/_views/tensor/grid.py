"""A tensor's values in brackets, aligned and fitted to a width and a height, at any rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from tfsh._values.tensor import Tensor
from tfsh._views.tensor.cells import cell_spans
from tfsh._views.terminal.screen import Line, Span, plain, width

_GAP: Span = ("…", "quiet")
_INDENT = 2
_ABRIDGED_LINES = 14  # more of a tensor that cannot be seen whole tells no more
_SAMPLE = 2000
Picks = Sequence[int | None]  # positions on one axis, and None where some are left out


def _picks(size: int, kept: int) -> list[int | None]:
    if kept >= size:
        return list(range(size))
    return [*range((kept + 1) // 2), None, *range(size - kept // 2, size)]


def _pad(cell: Span, cells: int, left: bool) -> list[Span]:
    padding = " " * (cells - width(cell))
    return [cell, padding] if left else [padding, cell]


def _joined(cells: Sequence[Span], widths: Sequence[int], left: bool) -> list[Span]:
    line: list[Span] = []
    for cell, size in zip(cells, widths, strict=False):
        line += [*_pad(cell, size, left), " "]
    return line[: -2 if left else -1]


def _room(tensor: Tensor, columns: int) -> int:
    return max(columns - _INDENT - 2 * tensor.array.ndim, 12)


def _opening(rank: int, opened: int) -> str:
    return " " * (_INDENT + rank - opened) + "[" * opened


def _brackets(index: Sequence[int], shape: Sequence[int]) -> tuple[int, int]:
    """How many brackets open before the row at `index`, and how many close after it."""
    opened = closed = 1
    while opened <= len(index) and index[-opened] == 0:
        opened += 1
    while closed <= len(index) and index[-closed] == shape[len(index) - closed] - 1:
        closed += 1
    return opened, closed


def grid(tensor: Tensor, columns: int, lines: int, precision: int) -> list[Line]:
    """As many values as fit, from both ends of every axis."""
    if prod(tensor.shape[:-1]) == 1:
        return _wrapped(tensor, columns, lines, precision)
    *outer, length = tensor.shape
    room, left = _room(tensor, columns), tensor.dtype.kind == "string"
    kept = _kept(outer, lines if prod(outer) <= lines else min(lines, _ABRIDGED_LINES))
    rows = list(_walk([_picks(size, count) for size, count in zip(outer, kept, strict=True)]))
    most = min(length, room // 2 + 1)
    places = [at for at in _picks(length, most) if at is not None]
    limit = max(room // length - 1, min(24, room))
    cells = {
        index: dict(zip(places, cell_spans(tensor.array[index][places], tensor.dtype, precision, limit), strict=True))
        for index in rows
        if len(index) == len(outer)
    }
    widths = {at: max(width(row[at]) for row in cells.values()) for at in places}
    while most > 1 and sum(2 if at is None else widths[at] + 1 for at in _picks(length, most)) - 1 > room:
        most -= 1
    shown = _picks(length, most)
    drawn: list[Line] = []
    for index in rows:
        if index not in cells:
            last = kept[len(index)] == 1  # nothing follows this gap, so it closes the brackets
            closed = _brackets(index, outer)[1] if last else 0
            drawn.append([" " * (_INDENT + len(index) + 1), _GAP, "]" * closed])
            continue
        opened, closed = _brackets(index, outer)
        row = [_GAP if at is None else cells[index][at] for at in shown]
        sizes = [1 if at is None else widths[at] for at in shown]
        drawn.append([_opening(len(outer) + 1, opened), *_joined(row, sizes, left), "]" * closed])
    return drawn


def _kept(outer: Sequence[int], lines: int) -> list[int]:
    """How many positions of each outer axis fit in `lines`. Inner axes grow first."""

    def height(kept: Sequence[int]) -> int:
        total = 1
        for size, count in zip(reversed(outer), reversed(kept), strict=True):
            total = total * count + (count < size)
        return total

    if prod(outer) <= lines:
        return list(outer)
    kept, growing = [1] * len(outer), True
    while growing:
        growing = False
        for axis in reversed(range(len(outer))):
            wider = [count + (at == axis) for at, count in enumerate(kept)]
            if kept[axis] < outer[axis] and height(wider) <= max(lines, height(kept)):
                kept, growing = wider, True
    return kept


def _walk(axes: Sequence[Picks], index: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """The index of each row that is shown, and a shorter one for each gap."""
    if len(index) == len(axes):
        yield index
        return
    for at in axes[len(index)]:
        if at is None:
            yield index
        else:
            yield from _walk(axes, (*index, at))


def _wrapped(tensor: Tensor, columns: int, lines: int, precision: int) -> list[Line]:
    """A single row, which may take several lines."""
    flat, rank = tensor.array.reshape(-1), tensor.array.ndim
    room, left = _room(tensor, columns), tensor.dtype.kind == "string"
    places = [at for at in _picks(len(flat), lines * room // 2 + 1) if at is not None]
    cells = cell_spans(flat[places], tensor.dtype, precision, room)
    if len(cells) == len(flat) and sum(width(cell) + 1 for cell in cells) - 1 <= room:
        return [[_opening(rank, rank), *_joined(cells, [0] * len(cells), left), "]" * rank]]
    size = max(map(width, cells))
    across = max((room + 1) // (size + 1), 1)
    if len(flat) > across * lines:
        count = max(across * min(lines, _ABRIDGED_LINES if across < 3 else 6) - 1, 1)
        cells = [*cells[: (count + 1) // 2], _GAP, *cells[len(cells) - count // 2 :]]
    return list(_wrap(cells, size, across, left, rank, (rank, rank)))


def _wrap(cells: list[Span], size: int, across: int, left: bool, rank: int, ends: tuple[int, int]) -> Iterator[Line]:
    for start in range(0, len(cells), across):
        closing = "]" * ends[1] if start + across >= len(cells) else ""
        row = _joined(cells[start : start + across], [size] * across, left)
        yield [_opening(rank, 0 if start else ends[0]), *row, closing]


def whole_grid(tensor: Tensor, columns: int, precision: int) -> Iterator[Line]:
    """Every value, streamed. Long rows wrap, and the width of a cell comes from a sample."""
    array, dtype = tensor.array, tensor.dtype
    *outer, length = array.shape
    sample = array.flat[np.linspace(0, array.size - 1, min(array.size, _SAMPLE)).astype(np.intp)]
    size = max(map(width, cell_spans(sample, dtype, precision, None)))
    across = max((_room(tensor, columns) + 1) // (size + 1), 1)
    step = across * 500
    for index in product(*map(range, outer)):
        opened, closed = _brackets(index, outer)
        for start in range(0, length, step):
            cells = cell_spans(array[index][start : start + step], dtype, precision, None)
            ends = (0 if start else opened, closed if start + step >= length else 0)
            yield from _wrap(cells, size, across, dtype.kind == "string", array.ndim, ends)


def one_line(tensor: Tensor, precision: int, cells: int | None = None) -> list[Span]:
    """Every value of a small tensor, in its brackets."""
    items = cell_spans(tensor.array.reshape(-1), tensor.dtype, precision, cells)
    groups = [[item] for item in items]
    for size in reversed(tensor.shape):
        rows = (groups[at : at + size] for at in range(0, len(groups), size))
        groups = [["[", *[span for item in row for span in (" ", *item)][1:], "]"] for row in rows]
    return groups[0]


def abridged(tensor: Tensor, cells: int, precision: int) -> str:
    """The first values, on one line of at most `cells`."""
    rank = tensor.array.ndim
    first = cell_spans(tensor.array.flat[: cells // 2 + 1], tensor.dtype, precision, max(cells - 2 * rank - 2, 4))
    text = ""
    for flat, cell in enumerate(first):
        *index, column = map(int, np.unravel_index(flat, tensor.shape))
        opened, closed = _brackets(index, tensor.shape[:-1])
        piece = "[" * opened * (column == 0) + plain(cell) + "]" * closed * (column == tensor.shape[-1] - 1)
        last = flat == tensor.array.size - 1
        if width(text + piece) + (0 if last else 2 + rank) > cells:
            break
        text += piece if last else piece + " "
        depth = rank - closed * (column == tensor.shape[-1] - 1)
        if last:
            return text
    return f"{text}…{']' * depth}" if text else "[…]" if cells > 2 else "…"
