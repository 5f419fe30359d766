"""How far one tensor is from another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfsh._graph.dtypes import shape_text
from tfsh._values.blocks import blocks, native, position
from tfsh._values.tensor import Array, Tensor


class Difference(NamedTuple):
    same: bool
    reason: str | None = None  # why the elements could not be compared
    count: int = 0  # type: ignore[assignment]  # elements out of tolerance
    max_abs: float = 0.0  # infinite where a string differs, or only one side is finite
    max_rel: float = 0.0  # relative to the expected value
    index: tuple[int, ...] | None = None  # type: ignore[assignment]  # the worst element; None if all are equal
    tolerance: float = 0.0  # the smallest t that passes with rtol = atol = t; infinite if none does


def compare(actual: Tensor, expected: Tensor, rtol: float, atol: float) -> Difference:
    """Floats agree within `atol + rtol * |expected|`, and NaN equals NaN. Everything else must be equal."""
    reason = None
    if actual.dtype != expected.dtype:
        reason = f"dtype {actual.dtype}, expected {expected.dtype}"
    elif actual.shape != expected.shape:
        reason = f"shape {shape_text(actual.shape)}, expected {shape_text(expected.shape)}"
    elif actual.dtype.kind == "opaque":
        reason = f"{actual.dtype} tensors cannot be compared"
    if reason:
        return Difference(False, reason, 0, math.inf, math.inf, None, math.inf)

    rounds = actual.dtype.kind in ("float", "complex")
    count = done = 0
    max_abs = max_rel = tolerance = 0.0
    worst, index = (False, -1.0), None
    with np.errstate(all="ignore"):
        for ours, theirs in zip(map(native, blocks(actual.array)), map(native, blocks(expected.array)), strict=True):
            places = _unequal(ours, theirs)
            if len(places):
                gap, size = _gaps(ours[places], theirs[places])
                out = (gap > atol + rtol * size) | np.isinf(gap) if rounds else np.ones(len(gap), bool)
                needed = gap / (1 + size)
                count += int(np.count_nonzero(out))
                max_abs, max_rel = max(max_abs, float(gap.max())), max(max_rel, float((gap / size).max()))
                tolerance = max(tolerance, float(needed.max())) if rounds else math.inf
                scores = needed if rounds else gap
                at = int((np.where(out, scores, -1) if out.any() else scores).argmax())
                if (score := (bool(out[at]), float(scores[at]))) > worst:
                    worst, index = score, position(done + int(places[at]), actual.shape)
            done += len(ours)
    # The margin covers the rounding of the test itself.
    return Difference(not count, None, count, max_abs, max_rel, index, tolerance * (1 + 1e-15))


def gaps_between(a: Tensor, b: Tensor) -> Array:
    """|a - b|: none between two NaNs, and infinite where strings differ or only one side is finite."""
    ours, theirs = native(a.array).reshape(-1), native(b.array).reshape(-1)
    gaps, places = np.zeros(len(ours)), _unequal(ours, theirs)
    with np.errstate(all="ignore"):
        gaps[places] = _gaps(ours[places], theirs[places])[0]
    return gaps.reshape(a.shape)


def _unequal(ours: Array, theirs: Array) -> Array:
    unequal = ours != theirs
    if ours.dtype.kind in "fc":
        unequal &= ~(np.isnan(ours) & np.isnan(theirs))
    return np.flatnonzero(unequal)


def _gaps(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """|ours - theirs| and |theirs| in float64, for elements that differ."""
    if ours.dtype.kind == "O":
        return np.full(len(ours), np.inf), np.ones(len(ours))
    if ours.dtype.kind in "biu":
        # Unsigned arithmetic keeps a difference of 1 between two huge integers.
        gap = np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)
        return gap.astype(np.float64), np.abs(theirs.astype(np.float64))
    wide = np.complex128 if ours.dtype.kind == "c" else np.float64
    gap, size = np.abs(ours.astype(wide) - theirs.astype(wide)), np.abs(theirs.astype(wide))
    return np.where(np.isfinite(gap), gap, np.inf), np.where(np.isfinite(size), size, 1)
