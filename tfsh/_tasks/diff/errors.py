"""Measure the errors between two tensors, or between two streams of batches in constant memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfsh._graph.dtypes import TensorSpec
from tfsh._tasks.diff.documents import JsonNumber, OutputErrors, WorstRow
from tfsh._values.array_blocks import widen_ml_dtypes
from tfsh._values.compare import TensorDifference, absolute_errors, compare
from tfsh._values.composite_value import CompositeValue, align_values
from tfsh._values.tensor import Array, Tensor

_WORST_ROW_COUNT = 5
_MAX_EXACT_ERRORS = 1 << 20  # with more errors than this, a percentile is approximate, to within 0.1%
_DROPPED_BITS = 13  # of the 23 in a float32's mantissa


def json_number(value: float) -> JsonNumber:
    """Return an error as JSON can hold it: a number, or "Infinity" if it is not finite."""
    return value if math.isfinite(value) else "Infinity"


def difference_document(a: Tensor, b: Tensor, difference: TensorDifference) -> OutputErrors:
    """Return the JSON for the difference between two tensors, with relative errors measured against `a`.

    If the dtypes or shapes differ, it has the spec of `b` in place of statistics.
    """
    document = OutputErrors(same=difference.same, dtype=a.dtype.name, shape=list(a.shape))
    if a.spec != b.spec:
        return {**document, "other_spec": b.spec.to_json()}
    return _with_statistics(document, difference, a.array.size)


def _with_statistics(document: OutputErrors, difference: TensorDifference, size: int) -> OutputErrors:
    return {
        **document,
        "count": difference.count,
        "size": size,
        "max_abs": json_number(difference.max_abs),
        "max_rel": json_number(difference.max_rel),
        "tolerance": json_number(difference.tolerance),
        "index": None if difference.index is None else list(difference.index),
    }


class ErrorTolerance(NamedTuple):
    """The allowed error: a float `b` matches `a` if it is within `atol + rtol * abs(a)` of it."""

    rtol: float
    atol: float

    def compare_tensors(self, a: Tensor, b: Tensor) -> OutputErrors:
        """Return the errors of `b` against `a`."""
        return difference_document(a, b, compare(b, a, self.rtol, self.atol))

    def compare_composites(self, a: CompositeValue, b: CompositeValue) -> OutputErrors:
        """Return the errors of the ragged or sparse tensor `b` against `a`."""
        header = OutputErrors(same=False, kind=a.kind, dtype=a.values.dtype.name, shape=list(a.shape))
        if not a.is_comparable_to(b):
            return {**header, "other_spec": b.spec.to_json()}
        alignment = align_values(a, b)
        difference = alignment.in_full_tensors(compare(alignment.b, alignment.a, *self))
        header["same"] = difference.same
        header["other_rows"] = len(alignment.mismatched_rows)
        if len(alignment.mismatched_rows):
            header["first_other_row"] = int(alignment.mismatched_rows[0])
        return _with_statistics(header, difference, alignment.a.array.size)


def has_class_axis(tensor: Tensor) -> bool:
    """Return whether each row is one vector of floats, as class scores are. An embedding or a box passes too."""
    shape = tensor.shape
    return tensor.dtype.kind == "float" and len(shape) > 1 and 1 < shape[-1] == math.prod(shape[1:])


class ErrorAccumulator:
    """Accumulates the errors of one tensor over many batches.

    With `percentile`, it also reports the 99th percentile, the worst rows and the agreement on the top class.
    """

    def __init__(self, tolerance: ErrorTolerance, *, percentile: bool = True) -> None:
        self._tolerance = tolerance
        self._percentiles = _PercentileEstimator() if percentile else None
        self._header: OutputErrors | None = None  # the fields that come before the statistics
        self._spec_mismatch: OutputErrors | None = (
            None  # from the first batch in which the dtypes or the shapes differed
        )
        self._shape: list[int | None] = []
        self._difference = TensorDifference(True)
        self._size = 0
        self._row_count = 0
        self._agreeing_row_count: int | None = 0  # None once a batch has had no class axis
        self._error_sum = 0.0
        self._dot_products = [0.0, 0.0, 0.0]  # a·b, a·a and b·b
        self._worst_rows: list[tuple[float, WorstRow]] = []

    def add(
        self, a: Tensor, b: Tensor, rows: Sequence[int] | Array | None, place: Callable[[int], str] = lambda index: ""
    ) -> int | None:
        """Add one batch of the tensor from each model.

        `rows` are the numbers of the batch's rows, or None if the tensor has no batch axis, and `place` says where a
        row was read from. If this batch has the worst error so far, the index of its row is returned, and otherwise
        None.
        """
        self._add_shape(a.spec, None if rows is None else len(rows))
        if a.spec != b.spec:
            return self._add_spec_mismatch(self._tolerance.compare_tensors(a, b))
        difference = compare(b, a, *self._tolerance)
        is_worst = self._add_difference(difference, rows)
        errors = self._add_values(a, b, are_equal=difference.index is None)
        if rows is None or not has_class_axis(a):
            self._agreeing_row_count = None
        elif self._agreeing_row_count is not None:
            self._agreeing_row_count += _agreeing_rows(a, b)
        if rows is not None and difference.index is not None:
            self._add_worst_rows(errors.reshape(len(rows), -1).max(axis=1), rows, place)
        if not is_worst:
            return None
        return difference.index[0] if rows is not None and difference.index else 0

    def add_composite(
        self, a: CompositeValue, b: CompositeValue, rows: Array, place: Callable[[int], str]
    ) -> int | None:
        """Add a batch of a ragged or sparse tensor, as `add` does. Any rows beyond `rows` are padding, and ignored.

        The first row whose lengths or indices differ counts as the worst.
        """
        header = self._add_shape(a.spec, len(rows))
        header["kind"] = a.kind
        self._agreeing_row_count = None
        if not a.is_comparable_to(b):
            return self._add_spec_mismatch(self._tolerance.compare_composites(a, b))
        alignment = align_values(a, b, len(rows))
        difference = alignment.in_full_tensors(compare(alignment.b, alignment.a, *self._tolerance))
        is_worst = self._add_difference(difference, rows)
        errors = self._add_values(alignment.a, alignment.b)
        value_errors = errors.max(axis=tuple(range(1, errors.ndim)), initial=0)
        row_errors = np.zeros(len(rows))
        np.maximum.at(row_errors, alignment.indices[:, 0], value_errors)
        misaligned_rows = alignment.mismatched_rows
        row_errors[misaligned_rows] = np.inf
        self._add_worst_rows(row_errors, rows, place)
        misaligned_before = header.get("other_rows", 0)
        header["other_rows"] = misaligned_before + len(misaligned_rows)
        if misaligned_before:
            return None
        if len(misaligned_rows):
            header["first_other_row"] = int(rows[misaligned_rows[0]])
            return int(misaligned_rows[0])
        return difference.index[0] if is_worst and difference.index else None

    def _add_shape(self, spec: TensorSpec, row_count: int | None) -> OutputErrors:
        """Merge a batch's shape into the overall one, where an axis that varies is None. Return the header."""
        shape = list(spec.shape or ())
        if self._header is None:
            self._header = OutputErrors(same=True, dtype=spec.to_json()["dtype"], shape=None)
            self._shape = shape
        elif len(shape) == len(self._shape):
            self._shape = [old if old == new else None for old, new in zip(self._shape, shape, strict=True)]
        if row_count is not None:
            self._row_count += row_count
            self._shape[0] = self._row_count
        return self._header

    def _add_spec_mismatch(self, errors: OutputErrors) -> int | None:
        """Record that the dtypes or shapes differ. The first time, return row 0 as the worst."""
        if self._spec_mismatch is not None:
            return None
        self._spec_mismatch = errors
        return 0

    def _add_values(self, a: Tensor, b: Tensor, *, are_equal: bool = False) -> Array:
        """Add to the sums and the percentiles, and return the absolute error of each element."""
        self._size += a.array.size
        if are_equal:
            errors = np.zeros(a.shape)
        else:
            errors = absolute_errors(a, b)
            self._error_sum += float(errors.sum())
        if self._percentiles is not None:
            self._percentiles.add(errors.reshape(-1))
        if a.dtype.kind in ("float", "int"):
            self._add_dot_products(a, a if are_equal else b)
        return errors

    def _add_dot_products(self, a: Tensor, b: Tensor) -> None:
        """Add the terms of the cosine similarity, over the elements that are finite in both tensors."""
        x = widen_ml_dtypes(a.array).reshape(-1).astype(np.float64)
        y = x if b is a else widen_ml_dtypes(b.array).reshape(-1).astype(np.float64)
        products = _dot_products(x, y)
        if not all(map(math.isfinite, products)):
            finite = np.isfinite(x) & np.isfinite(y)
            products = _dot_products(x[finite], y[finite])
        self._dot_products = [total + each for total, each in zip(self._dot_products, products, strict=True)]

    def _add_difference(self, new: TensorDifference, rows: Sequence[int] | Array | None) -> bool:
        """Merge a batch's difference into the total, and return whether it has the worst element so far."""
        old = self._difference
        is_worst = new.index is not None and (old.index is None or _severity(new) > _severity(old))
        index = new.index if is_worst else old.index
        if is_worst and index and rows is not None:
            index = (int(rows[index[0]]), *index[1:])
        self._difference = TensorDifference(
            same=old.same and new.same,
            count=old.count + new.count,
            max_abs=max(old.max_abs, new.max_abs),
            max_rel=max(old.max_rel, new.max_rel),
            index=index,
            tolerance=max(old.tolerance, new.tolerance),
        )
        return is_worst

    def _add_worst_rows(self, errors: Array, rows: Sequence[int] | Array, place: Callable[[int], str]) -> None:
        """Update the list of the worst rows, given the largest error in each row of a batch."""
        threshold = self._worst_rows[-1][0] if len(self._worst_rows) == _WORST_ROW_COUNT else 0.0
        candidates = np.flatnonzero(errors > threshold)
        worst_first = candidates[np.argsort(-errors[candidates], kind="stable")]
        for index in worst_first[:_WORST_ROW_COUNT].tolist():
            error = float(errors[index])
            row = WorstRow(row=int(rows[index]), place=place(index), max_abs=json_number(error))
            self._worst_rows.append((error, row))
        self._worst_rows = sorted(self._worst_rows, key=lambda entry: -entry[0])[:_WORST_ROW_COUNT]

    def document(self) -> OutputErrors:
        """Return the errors so far, and whether they are within the tolerance."""
        if self._spec_mismatch is not None:
            return self._spec_mismatch
        assert self._header is not None
        header: OutputErrors = {**self._header, "same": self._difference.same, "shape": self._shape}
        document = _with_statistics(header, self._difference, self._size)
        document["mean_abs"] = json_number(self._error_sum / max(self._size, 1))
        document["cosine"] = self._cosine()
        if self._percentiles is not None:
            document["p99_abs"] = json_number(min(self._percentiles.percentile(0.99), self._difference.max_abs))
            document["worst_rows"] = [row["row"] for _, row in self._worst_rows]
            document["worst"] = [row for _, row in self._worst_rows]
            if self._agreeing_row_count is not None and self._row_count:
                document["agreement"] = self._agreeing_row_count / self._row_count
        return document

    def _cosine(self) -> float | None:
        """Return the cosine similarity. There is none for strings, or if one side is all zeros."""
        product, square_a, square_b = self._dot_products
        scale = math.sqrt(square_a) * math.sqrt(square_b)
        return max(min(product / scale, 1.0), -1.0) if scale and math.isfinite(scale) else None


def _dot_products(x: Array, y: Array) -> list[float]:
    """Return x·y, x·x and y·y. It uses einsum, since BLAS would wake threads that compete with the models."""
    if x is y:
        return [float(np.einsum("i,i", x, x))] * 3
    return [float(np.einsum("i,i", first, second)) for first, second in ((x, y), (x, x), (y, y))]


def _severity(difference: TensorDifference) -> tuple[bool, float, float]:
    """Return a sort key by which worse differences are larger."""
    return not difference.same, difference.tolerance, difference.max_abs


def _agreeing_rows(a: Tensor, b: Tensor) -> int:
    """Count the rows with the same top class. A row with a NaN has none, and agrees only with another such row."""
    top_classes = []
    for tensor in (a, b):
        scores = widen_ml_dtypes(tensor.array).reshape(-1, tensor.shape[-1])
        top_classes.append(np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1)))
    return int(np.count_nonzero(top_classes[0] == top_classes[1]))


class _PercentileEstimator:
    """Computes percentiles of errors: exactly while there are few, and then from a histogram."""

    def __init__(self) -> None:
        self._exact_errors: list[Array] = []
        self._size = 0
        self._histogram: Array | None = None

    def add(self, errors: Array) -> None:
        """Add a vector of absolute errors."""
        self._exact_errors.append(errors)
        self._size += len(errors)
        if self._size > _MAX_EXACT_ERRORS:
            self._flush_to_histogram()

    def _flush_to_histogram(self) -> Array:
        """Move the exact errors into the histogram, and return that."""
        with np.errstate(over="ignore"):
            errors = np.concatenate([np.zeros(0), *self._exact_errors]).astype(np.float32)
        # Floats that are not negative sort as their bit patterns do, so the leading bits serve as the bin.
        bins = errors.view(np.uint32) >> _DROPPED_BITS
        counts = np.bincount(bins, minlength=1 << (31 - _DROPPED_BITS))
        self._histogram = counts if self._histogram is None else self._histogram + counts
        self._exact_errors, self._size = [], 0
        return self._histogram

    def percentile(self, fraction: float) -> float:
        """Return the value below which `fraction` of the errors lie."""
        if self._histogram is None:
            if not self._size:
                return 0.0
            with np.errstate(invalid="ignore"):
                value = float(np.quantile(np.concatenate(self._exact_errors), fraction))
            return math.inf if math.isnan(value) else value  # it lies next to an infinite error
        cumulative = np.cumsum(self._flush_to_histogram())
        leading_bits = int(np.searchsorted(cumulative, fraction * cumulative[-1]))
        return float(np.array(leading_bits << _DROPPED_BITS, np.uint32).view(np.float32))
