"""Compare two tensors element by element, within a tolerance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfsh._graph.dtypes import shape_text
from tfsh._values.array_blocks import flat_blocks, unravel_index, widen_ml_dtypes
from tfsh._values.tensor import Array, Tensor

_FEW_ELEMENTS = 1024  # up to this many, testing the bytes for equality first is quicker than numpy's set-up


class TensorDifference(NamedTuple):
    """The result of comparing two tensors: whether they match, and by how much and where they differ most."""

    same: bool
    reason: str | None = None  # why the elements could not be compared
    count: int = 0  # type: ignore[assignment]  # elements out of tolerance
    max_abs: float = 0.0  # infinite where a string differs, or only one side is finite
    max_rel: float = 0.0  # relative to the expected value
    index: tuple[int, ...] | None = None  # type: ignore[assignment]  # the worst element; None if all are equal
    tolerance: float = 0.0  # the smallest t that passes with rtol = atol = t; infinite if none does


def compare(actual: Tensor, expected: Tensor, rtol: float, atol: float) -> TensorDifference:
    """Compare `actual` with `expected`, one block at a time.

    Floats match within `atol + rtol * |expected|`, and NaN matches NaN. All other dtypes must be equal.
    """
    reason = _why_incomparable(actual, expected)
    if reason:
        return TensorDifference(False, reason, 0, math.inf, math.inf, None, math.inf)
    if actual.array.size <= _FEW_ELEMENTS and actual.array.tobytes() == expected.array.tobytes():
        return TensorDifference(True)

    is_float = actual.dtype.kind in ("float", "complex")
    count = offset = 0
    max_abs = max_rel = tolerance = 0.0
    worst_rank = (False, -1.0)  # an element that is out of tolerance outranks any that is within it
    worst_index = None
    block_pairs = zip(
        map(widen_ml_dtypes, flat_blocks(actual.array)), map(widen_ml_dtypes, flat_blocks(expected.array)), strict=True
    )
    with np.errstate(all="ignore"):
        for actual_block, expected_block in block_pairs:
            unequal = _unequal_positions(actual_block, expected_block)
            if len(unequal):
                error, magnitude = _errors_and_magnitudes(actual_block[unequal], expected_block[unequal])
                if is_float:
                    failing = (error > atol + rtol * magnitude) | np.isinf(error)
                    scores = error / (1 + magnitude)
                    tolerance = max(tolerance, float(scores.max()))
                else:
                    failing = np.ones(len(error), bool)
                    scores = error
                    tolerance = math.inf
                count += int(np.count_nonzero(failing))
                max_abs = max(max_abs, float(error.max()))
                max_rel = max(max_rel, float((error / magnitude).max()))
                candidates = np.where(failing, scores, -1) if failing.any() else scores
                worst = int(candidates.argmax())
                rank = (bool(failing[worst]), float(scores[worst]))
                if rank > worst_rank:
                    worst_rank = rank
                    worst_index = unravel_index(offset + int(unequal[worst]), actual.shape)
            offset += len(actual_block)
    # The margin covers the rounding of the tolerance test itself.
    return TensorDifference(not count, None, count, max_abs, max_rel, worst_index, tolerance * (1 + 1e-15))


def differs_only_by_rounding(expected: Tensor, actual: Tensor, context: Tensor | None = None) -> bool:
    """Return whether two computations of one result agree, as far as other kernels or batch sizes allow.

    `context` is a larger tensor that `expected` is a part of. A result near zero has the rounding of larger terms.
    """
    tolerance = 0.0
    if expected.dtype.kind in ("float", "complex"):
        scale = max(_largest(expected), _largest(context or expected) / 100)
        tolerance = scale * (1e-3 if expected.dtype.size > 2 else 5e-2)
    return compare(actual, expected, 0, tolerance).same


def _largest(tensor: Tensor) -> float:
    magnitudes = np.abs(widen_ml_dtypes(tensor.array))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def _why_incomparable(actual: Tensor, expected: Tensor) -> str | None:
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, expected {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape {shape_text(actual.shape)}, expected {shape_text(expected.shape)}"
    if actual.dtype.kind == "opaque":
        return f"{actual.dtype} tensors cannot be compared"
    return None


def absolute_errors(a: Tensor, b: Tensor) -> Array:
    """Return |a - b| for each element.

    It is 0 for two NaNs, and infinite where strings differ or only one side is finite.
    """
    actual, expected = widen_ml_dtypes(a.array).reshape(-1), widen_ml_dtypes(b.array).reshape(-1)
    errors = np.zeros(len(actual))
    unequal = _unequal_positions(actual, expected)
    with np.errstate(all="ignore"):
        errors[unequal] = _errors_and_magnitudes(actual[unequal], expected[unequal])[0]
    return errors.reshape(a.shape)


def _unequal_positions(actual: Array, expected: Array) -> Array:
    """Return the positions at which two flat arrays differ. Two NaNs count as equal."""
    unequal = actual != expected
    if actual.dtype.kind in "fc":
        unequal &= ~(np.isnan(actual) & np.isnan(expected))
    return np.flatnonzero(unequal)


def _errors_and_magnitudes(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Return |actual - expected| and |expected| in float64, for elements that are known to differ."""
    if actual.dtype.kind == "O":
        return np.full(len(actual), np.inf), np.ones(len(actual))
    if actual.dtype.kind in "biu":
        # Unsigned arithmetic keeps a difference of 1 between two huge integers.
        error = np.maximum(actual, expected).astype(np.uint64) - np.minimum(actual, expected).astype(np.uint64)
        return error.astype(np.float64), np.abs(expected.astype(np.float64))
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    error = np.abs(actual.astype(wide) - expected.astype(wide))
    magnitude = np.abs(expected.astype(wide))
    return np.where(np.isfinite(error), error, np.inf), np.where(np.isfinite(magnitude), magnitude, 1)
