"""Detect a model whose results for one row depend on the other rows of its batch.

The test is to run some rows of a batch again, each alone. They are chosen to differ as much as possible: a model that
pads to the longest row of a batch is right on that row, and wrong only on shorter ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tfsh._errors import InputError, StatusError, listed
from tfsh._formats.tables.column_batch import ColumnValues, RaggedRows, value_splits
from tfsh._notes import discard, note, notes_to
from tfsh._tasks.batches.batch import FeedBatch
from tfsh._tasks.runners.tensorflow_runner import TensorFlowRunner
from tfsh._values.array_blocks import widen_ml_dtypes
from tfsh._values.compare import differs_only_by_rounding
from tfsh._values.packed_strings import space_counts, string_lengths
from tfsh._values.tensor import Array, Tensor

OutputColumns = Mapping[str, Tensor | RaggedRows]

_MAX_PROBED_ROWS = 6  # in one batch
# These can give a tensor that is as wide as the longest row of the batch.
_PADDING_OPS = frozenset(
    {"RaggedTensorToTensor", "RaggedTensorToSparse", "SparseToDense", "StringSplit", "StringSplitV2"}
)


class RowIndependenceProbe:
    """Decides whether the results of a batch can be used, or its rows have to be run one at a time.

    `run` gives the outputs of a batch. With `keep_batches` the user chose the batch size, and so is only warned.
    """

    def __init__(self, run: Callable[[FeedBatch], OutputColumns], *, keep_batches: bool) -> None:
        self.needs_single_rows = False
        self._run = run
        self._keep_batches = keep_batches
        self._has_probed = False
        self._is_finished = False

    def accepts(self, batch: FeedBatch, outputs: OutputColumns) -> bool:
        """Return whether `outputs`, the results of `batch`, can be used."""
        if not batch.can_split:
            return True
        if not self._is_finished:
            self._probe(batch, outputs)
        return not self.needs_single_rows

    def _probe(self, batch: FeedBatch, outputs: OutputColumns) -> None:
        """Test the batch. Later ones are tested too until one has rows that differ, and always if the model pads."""
        if batch.runner.changes_state:
            self._is_finished = True
            note("a run changes the model's state, so the results may depend on --batch and on the rows before")
            return
        extremes = _extreme_rows(batch)
        if self._has_probed and not extremes:
            return
        rows = extremes if self._has_probed else list(dict.fromkeys([*extremes, 0, len(batch) - 1]))
        self._has_probed = True
        self._is_finished = bool(extremes) and not _may_pad(batch)
        try:
            with notes_to(discard):  # the user did not ask for these runs
                finding = self._find_dependence(batch, outputs, rows[:_MAX_PROBED_ROWS])
        except (StatusError, InputError):  # some models do not accept a batch of one
            self._is_finished = True
            return
        if finding:
            self._is_finished = True
            note(finding)

    def _find_dependence(self, batch: FeedBatch, outputs: OutputColumns, rows: list[int]) -> str | None:
        """Run each of `rows` alone. If one gets other results, decide how to go on, and return a note about it."""
        random: set[str] = set()
        for index in rows:
            row = batch.slice(index, index + 1)
            alone = self._run(row)
            differing = [name for name in _differing(outputs, index, alone) if name not in random]
            if differing:
                random.update(_differing(self._run(row), 0, alone))
            mixed = [name for name in differing if name not in random]
            if not mixed:
                continue
            evidence = f"row {row.row_numbers[0]} gets another {listed(mixed)} when it is run alone"
            if self._keep_batches:
                return f"{evidence}: the model mixes rows, so the results depend on --batch"
            self.needs_single_rows = True
            return f"{evidence}, so the rows are run one at a time; --batch N runs them together"
        return f"the model is random: a row gets another {listed(sorted(random))} on each run" if random else None


def _may_pad(batch: FeedBatch) -> bool:
    return isinstance(batch.runner, TensorFlowRunner) and not _PADDING_OPS.isdisjoint(batch.runner.ops)


def _extreme_rows(batch: FeedBatch) -> list[int]:
    """Return the rows that are least by some measure, and then those that are greatest. Equal rows give none."""
    columns = batch.chunk.values.values()
    measures = [measure for column in columns for measure in _lengths(column)]
    measures += [_sums(column) for column in columns if isinstance(column, Tensor) and _is_real(column)]
    varying = [measure for measure in measures if (measure != measure[0]).any()]
    least = [int(measure.argmin()) for measure in varying]
    greatest = [int(measure.argmax()) for measure in varying]
    return list(dict.fromkeys([*least, *greatest]))


def _lengths(column: ColumnValues) -> Iterator[Array]:
    """Yield each length that a model might pad to, with a value for every row: in words, bytes, items or ids."""
    if isinstance(column, RaggedRows):
        yield np.diff(column.splits[0])
        yield np.diff(value_splits(column.splits))
    elif isinstance(column, Tensor) and 0 not in column.shape:
        row_count = column.shape[0]
        if column.dtype.kind == "string":
            yield space_counts(column).reshape(row_count, -1).max(axis=1)
            yield string_lengths(column).reshape(row_count, -1).max(axis=1)
        elif column.dtype.kind == "int" and column.array.ndim > 1:
            yield np.count_nonzero(column.array.reshape(row_count, -1), axis=1)


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind in ("bool", "int", "float")


def _sums(column: Tensor) -> Array:
    """Return the sum of each row's values."""
    with np.errstate(all="ignore"):
        sums: Array = widen_ml_dtypes(column.array).sum(axis=tuple(range(1, column.array.ndim)))
    return sums


def _differing(batched: OutputColumns, index: int, alone: OutputColumns) -> list[str]:
    """Return the outputs in which the row `index` of a batch differs from that row's results alone."""
    return [name for name, output in batched.items() if name in alone and _differs(output, index, alone[name])]


def _differs(batched: Tensor | RaggedRows, index: int, alone: Tensor | RaggedRows) -> bool:
    if isinstance(batched, RaggedRows) and isinstance(alone, RaggedRows):
        row = batched.take(np.array([index]))
        same_lengths = all(map(np.array_equal, row.splits, alone.splits))
        return not (same_lengths and differs_only_by_rounding(row.values, alone.values, batched.values))
    assert isinstance(batched, Tensor) and isinstance(alone, Tensor)
    if batched.dtype.kind == "opaque":
        return False
    return not differs_only_by_rounding(batched.rows(slice(index, index + 1)), alone, batched)
