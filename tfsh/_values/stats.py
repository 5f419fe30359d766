"""A tensor's statistics, in two passes over cache-sized blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfsh._values.blocks import blocks, native
from tfsh._values.tensor import Array, Tensor

BINS = 8


class Summary(NamedTuple):
    """Of the finite values; of their magnitudes if they are complex, and of their lengths if they are strings."""

    bytes: int
    min: float | None = None  # an int for integers; None if there is no finite value
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nan: int = 0
    pos_inf: int = 0
    neg_inf: int = 0
    histogram: tuple[int, ...] = ()  # equal bins from min to max; none if those are equal


def summarize(tensor: Tensor, bins: int = BINS) -> Summary:
    if tensor.dtype.kind == "opaque":
        return Summary(0)
    array = tensor.array
    size = array.nbytes
    if tensor.dtype.kind == "string":
        array = np.fromiter(map(len, array.flat), np.int64, array.size)
        size = int(array.sum())
    low, high = math.inf, -math.inf
    nan = pos_inf = neg_inf = 0
    with np.errstate(all="ignore"):
        for block in real_blocks(array):
            least, most = block.min().item(), block.max().item()
            if not math.isfinite(least) or not math.isfinite(most):
                nan += int(np.count_nonzero(np.isnan(block)))
                pos_inf += int(np.count_nonzero(block == np.inf))
                neg_inf += int(np.count_nonzero(block == -np.inf))
                block = block[np.isfinite(block)]
                least, most = block.min(initial=np.inf).item(), block.max(initial=-np.inf).item()
            low, high = min(low, least), max(high, most)
        if low > high:
            return Summary(size, nan=nan, pos_inf=pos_inf, neg_inf=neg_inf)
        if low == high:
            return Summary(size, low, high, float(low), 0.0, nan, pos_inf, neg_inf)
        mean, std, histogram = _spread(array, low, high, bins, dirty=bool(nan or pos_inf or neg_inf))
    return Summary(size, low, high, mean, std, nan, pos_inf, neg_inf, histogram)


def real_blocks(array: Array) -> Iterator[Array]:
    """The elements in any order, as numbers that numpy compares at speed."""
    for block in blocks(array.T if array.flags.f_contiguous else array):
        if block.dtype.kind == "c":
            yield np.abs(block.astype(np.complex128))
        elif block.dtype.kind == "b":
            yield block.view(np.uint8)
        else:
            yield block.astype(np.float32) if block.dtype == np.float16 else native(block)


def _spread(array: Array, low: float, high: float, bins: int, dirty: bool) -> tuple[float, float, tuple[int, ...]]:
    # Squares of the most extreme float64s would overflow or vanish.
    reach = max(abs(low), abs(high))
    scale = 1.0 if 1e-100 < reach < 1e100 else reach
    edges = [low * (1 - at / bins) + high * (at / bins) for at in range(1, bins)]
    if isinstance(low, int):
        edges = [low - (low - int(high)) * at // bins for at in range(1, bins)]
    above = [0] * len(edges)
    count, mean, squares = 0, 0.0, 0.0
    for block in real_blocks(array):
        if dirty and not (finite := np.isfinite(block)).all():
            block = block[finite]
            if not len(block):
                continue
        # A few comparisons are several times faster than np.histogram.
        for at, edge in enumerate(edges):
            above[at] += int(np.count_nonzero(block >= edge))
        wide = block.astype(np.float64)
        if scale != 1:
            wide /= scale
        own = float(wide.sum()) / len(wide)
        wide -= own
        # Chan's update, which merges the block's mean and variance into the total without cancellation.
        total, step = count + len(wide), own - mean
        squares += float(np.einsum("i,i->", wide, wide)) + step * step * count * len(wide) / total
        mean += step * len(wide) / total
        count = total
    histogram = tuple(max(more - fewer, 0) for more, fewer in pairwise([count, *above, 0]))
    return mean * scale, math.sqrt(squares / count) * scale, histogram
