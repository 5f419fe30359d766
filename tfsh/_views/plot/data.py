"""The numbers behind a chart, whichever way it is then drawn."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfsh._values.blocks import native
from tfsh._values.stats import Summary, real_blocks
from tfsh._values.tensor import Array, Tensor

MOST_SERIES = 6


class Bins(NamedTuple):
    counts: list[int]
    low: float  # the left edge of the first bin
    high: float
    whole: bool  # only whole numbers occur


class Series(NamedTuple):
    rows: Array  # [series, points]
    labels: list[str]  # none for a single series


def real(array: Array) -> Array:
    if array.dtype.kind == "c":
        magnitudes: Array = np.abs(array)
        return magnitudes
    return array.view(np.uint8) if array.dtype.kind == "b" else native(array)


def extent(summary: Summary) -> tuple[float, float]:
    """The range of an axis, which is never a single point."""
    low, high = float(summary.min or 0), float(summary.max or 0)
    margin = 0 if low / 2 < high / 2 else max(abs(low) / 1024, 1)
    return max(low - margin, -1.79e308), min(high + margin, 1.79e308)


def share(values: Array | float, low: float, high: float) -> Array:
    """Where `values` lie from `low` (0) to `high` (1). Halving keeps the widest float64 range finite."""
    with np.errstate(all="ignore"):
        return np.asarray((np.asarray(values, np.float64) / 2 - low / 2) / (high / 2 - low / 2))


def histogram(tensor: Tensor, summary: Summary, most: int) -> Bins:
    low, high = extent(summary)
    whole = tensor.dtype.kind in ("int", "bool") and max(abs(low), abs(high)) < 2**52
    count = min(most, max(round(2 * math.sqrt(tensor.array.size)) | 1, 9))
    if whole:  # every bin holds as many integers as the next, or the bars would show a comb that is not there
        step = math.ceil((high - low + 1) / (most if high - low < most else count))
        count = math.ceil((high - low + 1) / step)
        low, high = low - 0.5, low - 0.5 + count * step
    counts = np.zeros(count, np.int64)
    for block in real_blocks(tensor.array):
        places = share(block[np.isfinite(block)], low, high) * count
        counts += np.bincount(np.clip(places, 0, count - 1).astype(np.intp), minlength=count)
    return Bins(counts.tolist(), low, high, whole)


def series(tensor: Tensor) -> Series:
    """A few rows or a few columns are a line each. Anything else is one line, in row-major order."""
    array = real(tensor.array).squeeze()
    if array.ndim != 2 or min(array.shape) > MOST_SERIES:
        return Series(array.reshape(1, -1), [])
    if len(array) <= array.shape[1]:
        return Series(array, [f"row {at}" for at in range(len(array))])
    return Series(array.T, [f"column {at}" for at in range(array.shape[1])])


def trace(row: Array, columns: int, low: float, high: float) -> tuple[Array, Array, Array]:
    """For each of `columns`: the least and the greatest height of the line (NaN for none), and whether it breaks.

    A long row keeps every spike, since each column spans all the points that fall in it.
    """
    if len(row) > columns:
        starts = np.arange(columns) * len(row) // columns
        broken = np.logical_or.reduceat(~np.isfinite(row), starts)
        clean = np.where(np.isfinite(row), row, np.nan) if broken.any() else row
        least, most = (share(extreme.reduceat(clean, starts), low, high) for extreme in (np.fmin, np.fmax))
    else:
        finite = np.isfinite(row)
        heights = np.where(finite, share(row, low, high), np.nan)
        places = np.rint(np.linspace(0, columns - 1, len(row))).astype(np.intp)
        least = np.interp(np.arange(columns), places, heights)
        least[places] = heights
        most, broken = least.copy(), np.zeros(columns, bool)
        broken[places] = ~finite
    # Neighbours meet halfway, so that a steep line has no holes.
    rise = np.where(least[1:] > most[:-1], (least[1:] + most[:-1]) / 2, np.nan)
    fall = np.where(most[1:] < least[:-1], (most[1:] + least[:-1]) / 2, np.nan)
    least[1:], most[:-1] = np.fmin(least[1:], rise), np.fmax(most[:-1], rise)
    most[1:], least[:-1] = np.fmax(most[1:], fall), np.fmin(least[:-1], fall)
    return least, most, broken


def ticks(low: float, high: float, most: int, whole: bool = False) -> list[tuple[float, str]]:
    """Round values from `low` to `high`: where each lies, from 0 to 1, and its text."""
    rough = (high / 2 - low / 2) / max(most, 2) * 2
    if not 1e-300 < rough < 1e306:
        return [(0.0, f"{low:.3g}"), (1.0, f"{high:.3g}")]
    unit = 10.0 ** math.floor(math.log10(rough))
    step = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999), 1 if whole else 0)
    values = [at * step for at in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
    digits = math.floor(math.log10(max(abs(low), abs(high), step))) - math.floor(math.log10(step)) + 1
    return [
        (
            min(max(float(share(value, low, high)), 0), 1),
            f"{value:,.0f}" if step >= 1 and abs(value) < 1e9 else f"{value:.{digits}g}",
        )
        for value in values
    ]
