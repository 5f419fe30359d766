"""A batch of rows as feeds for a runner, and the search for the row that a model fails on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TypeVar

import numpy as np

from tfsh._errors import Error, InputError, StatusError, counted, listed
from tfsh._feeds.evaluate import token_ids_shape
from tfsh._feeds.user_values import ShapelessFeed
from tfsh._graph.dtypes import TensorSpec, shape_text
from tfsh._runtime.session.plan import RunPlan
from tfsh._tasks.batches.chunk import RowChunk
from tfsh._tasks.batches.column_mapping import ColumnMapping
from tfsh._tasks.request import Feed
from tfsh._tasks.runners.runner import Runner
from tfsh._tasks.runners.tensorflow_runner import as_tensorflow
from tfsh._values.tensor import Array, Tensor

_T = TypeVar("_T")
# These status codes mean that the model or the machine has a problem, whatever the rows hold.
_ROW_INDEPENDENT_CODES = {
    "FAILED_PRECONDITION",
    "UNAVAILABLE",
    "UNIMPLEMENTED",
    "RESOURCE_EXHAUSTED",
    "ABORTED",
    "CANCELLED",
}
_MAX_REFERENCE_ROWS = 8  # how many rows to try in search of one that the model accepts


class SharedFeeds:
    """The feeds that are the same for every row, as given with NAME=VALUE.

    If the input has a batch axis and the value is for one row, it is repeated. Any other value is fed as it is.
    A generator with no dimensions, such as `ones`, follows the shape of the rows where the input leaves that open.
    """

    def __init__(
        self, feeds: Mapping[str, Feed], specs: Mapping[str, TensorSpec], fixed_batch_size: int | None
    ) -> None:
        self._fed_as_given: dict[str, Tensor] = {}
        self._repeated: dict[str, Tensor] = {}
        self._shapeless = {name: read for name, read in feeds.items() if isinstance(read, ShapelessFeed)}
        self._specs = specs
        for name, read in feeds.items():
            spec = specs[name]
            shape = spec.shape or ()
            has_batch_axis = bool(shape) and shape[0] in (None, fixed_batch_size)
            if has_batch_axis:
                with suppress(InputError):
                    self._repeated[name] = read(TensorSpec(spec.dtype, shape[1:]), name)
                    continue
            tensor = read(spec, name)
            if has_batch_axis and len(tensor.array) == 1:
                self._repeated[name] = Tensor(tensor.dtype, tensor.array[0, ...])
            else:
                self._fed_as_given[name] = tensor

    def for_batch(self, batch_size: int, row_feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the feeds for a batch of this many rows, whose own feeds are `row_feeds`."""
        feeds = dict(self._fed_as_given)
        for name, tensor in self._repeated.items():
            feeds[name] = Tensor(tensor.dtype, np.broadcast_to(tensor.array, (batch_size, *tensor.shape)))
        for name, generate in self._shapeless.items():
            shape = self._shape_to_follow(name, row_feeds)
            if shape is not None:
                row_shape = shape[1:] if name in self._repeated else shape
                row = generate(self._specs[name]._replace(shape=row_shape), name)
                feeds[name] = Tensor(row.dtype, np.broadcast_to(row.array, shape))
        return feeds

    def _shape_to_follow(self, name: str, row_feeds: Mapping[str, Tensor]) -> tuple[int, ...] | None:
        """Return the shape of the token ids that `name` describes, or of the feeds that are declared like it."""
        declared = self._specs[name]
        if (shape := token_ids_shape(name, declared, row_feeds)) is not None:
            return shape
        if name not in self._repeated or None not in (declared.shape or ())[1:]:
            return None
        alike = {tensor.shape for each, tensor in row_feeds.items() if self._specs[each].shape == declared.shape}
        return alike.pop() if len(alike) == 1 else None


class FeedBatch:
    """Some rows of a data set, with the runner that they are to be fed to."""

    def __init__(self, chunk: RowChunk, runner: Runner, mapping: ColumnMapping, shared_feeds: SharedFeeds) -> None:
        self.chunk = chunk
        self.runner = runner
        self.padded_size = mapping.fixed_batch_size or chunk.size  # the number of rows that the model sees
        self.is_unbatched = bool(mapping.unbatched)  # the model takes one row per run, so outputs need no batch axis
        self.can_split = chunk.size > 1
        self._mapping = mapping
        self._shared_feeds = shared_feeds

    def __len__(self) -> int:
        return self.chunk.size

    @property
    def plan(self) -> RunPlan:
        """The TensorFlow plan behind the runner, for a task that instruments the graph."""
        return as_tensorflow(self.runner).plan

    @property
    def row_numbers(self) -> Array:
        """The position of each row in the data set, counted from 0."""
        return self.chunk.numbers

    def location(self, index: int) -> str:
        """Return where a row of the batch was read from, such as 'rows.csv, line 4'."""
        return self.chunk.places.text(index)

    @cached_property
    def feeds(self) -> dict[str, Tensor]:
        """All the runner's feeds, including the shared ones. They are padded if the model has a fixed batch size."""
        try:
            row_feeds = self._mapping.feeds(self.chunk.values, len(self))
            return {**self._shared_feeds.for_batch(self.padded_size, row_feeds), **row_feeds}
        except InputError as error:
            raise _RowShapeError(error.message, error.hint) from None

    def slice(self, start: int, stop: int) -> FeedBatch:
        """Return a batch of the rows from `start` up to `stop`."""
        return self._with_rows(self.chunk.slice(start, stop))

    def take(self, indices: Array) -> FeedBatch:
        """Return a batch of the rows at `indices`."""
        return self._with_rows(self.chunk.take(indices))

    def per_row(self, name: str, result: Tensor) -> Tensor:
        """Return a result of the run with exactly one entry per row on its first axis, and so without any padding.

        Raises `InputError` if the result has no batch axis.
        """
        declared_shape = self.runner.result_spec(name).shape or ()
        loop_hint = self.runner.stacked_iterations_hint(name)
        if self.is_unbatched:
            has_batch_axis = result.shape[:1] == (1,) and declared_shape[:1] == (1,) and loop_hint is None
            return result if has_batch_axis else Tensor(result.dtype, result.array[np.newaxis])
        if loop_hint is not None:
            raise InputError(
                f"{name} has no row axis: it is in a loop, and its first axis is the iterations", loop_hint
            )
        # If the batch size is free and the first axis has a fixed length, the two can only match by coincidence.
        is_coincidence = bool(declared_shape) and declared_shape[0] is not None and self._has_free_batch_size()
        if result.shape[:1] != (self.padded_size,) or is_coincidence:
            rows = counted(self.padded_size, "row")
            raise InputError(
                f"{name} has no row axis: its shape is {shape_text(result.shape)} for {rows}",
                "name only the tensors to fetch that have a value for each row",
            )
        if self.padded_size == len(self):
            return result
        return result.rows(slice(len(self)))

    def run_or_locate_error(self, work: Callable[[FeedBatch], _T]) -> _T:
        """Return `work(self)`. If the model fails, raise an error that names the first row that it fails on."""
        for part, result in self.bisect_failures(work):
            if isinstance(result, Error):
                raise self.locate_error(part, result, work)
            if part is self:
                return result
        message = f"the model fails on the batch from {self.location(0)}, but on none of its rows alone"
        raise StatusError(message, "try --batch 1")

    def bisect_failures(self, work: Callable[[FeedBatch], _T]) -> Iterator[tuple[FeedBatch, _T | Error]]:
        """Call `work` on the batch, and halve whatever fails until it is a single row.

        Yields the parts in the order of their rows, each with its result or its error.
        """
        result: _T | Error
        try:
            result = work(self)
        except StatusError as error:
            if error.code in _ROW_INDEPENDENT_CODES:
                if error.code == "RESOURCE_EXHAUSTED" and self.can_split:
                    error.hint = f"try a smaller batch size: --batch {(len(self) + 3) // 4}"
                raise
            result = error
        except _RowShapeError as error:
            result = error
        if not (isinstance(result, Error) and self.can_split):
            yield self, result
            return
        middle = len(self) // 2
        yield from self.slice(0, middle).bisect_failures(work)
        yield from self.slice(middle, len(self)).bisect_failures(work)

    def locate_error(self, part: FeedBatch, error: Error, work: Callable[[FeedBatch], object] | None = None) -> Error:
        """Return the error of a part of this batch, with the file and line of its first row added.

        Given the `work` that failed, this also finds and names the columns that cause the error.
        """
        location = part.location(0)
        if work is not None and len(part) == 1:
            columns = self._failing_columns(part, work)
            if columns:
                location += f", column {listed(columns)}"
        return type(error)(f"{location}: {error.message}", error.hint, code=error.code)

    def _with_rows(self, chunk: RowChunk) -> FeedBatch:
        return FeedBatch(chunk, self.runner, self._mapping, self._shared_feeds)

    def _has_free_batch_size(self) -> bool:
        """Return whether the inputs have a batch axis that may be of any length."""
        return self._mapping.fixed_batch_size is None and any(each.spec.shape for each in self._mapping.inputs)

    def _failing_columns(self, bad_row: FeedBatch, work: Callable[[FeedBatch], object]) -> list[str]:
        """Find the columns in which the value from a good row would make `bad_row` succeed."""

        def succeeds(batch: FeedBatch) -> bool:
            with suppress(StatusError, _RowShapeError):
                work(batch)
                return True
            return False

        columns = self._mapping.named_columns
        if len(self._mapping.inputs) == 1:
            return columns
        other_indices = np.flatnonzero(self.row_numbers != bad_row.row_numbers[0]).tolist()
        other_rows = (self.slice(index, index + 1) for index in other_indices)
        good_row = next(filter(succeeds, islice(other_rows, _MAX_REFERENCE_ROWS)), None)
        if good_row is None:
            return []
        failing = []
        for column in columns:
            values = {**bad_row.chunk.values, column: good_row.chunk.values[column]}
            if succeeds(self._with_rows(bad_row.chunk._replace(values=values))):
                failing.append(column)
        return failing


class _RowShapeError(InputError):
    """A row of the batch does not fit the shape of a ragged or sparse input."""
