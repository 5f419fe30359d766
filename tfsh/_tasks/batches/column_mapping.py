"""Decide which columns of a data set feed which inputs of a model, and convert rows to feeds accordingly."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from tfsh._errors import InputError, counted, listed, unknown_name_error
from tfsh._formats.input_columns import InputColumns, ModelInput, composite_rows
from tfsh._formats.tables.column_batch import ColumnBatch, ColumnValues, RaggedRows, VariableShapeRows
from tfsh._formats.tables.csv_reader import CsvBatch
from tfsh._formats.tables.row_shapes import fit_row, reshape_rows, row_shapes
from tfsh._graph.dtypes import STRING
from tfsh._model.token_inputs import neutral_generator, token_role
from tfsh._tasks.batches.chunk import take_rows
from tfsh._text import quoted
from tfsh._values.composite_parts import parts_from_row_splits
from tfsh._values.packed_strings import string_lengths
from tfsh._values.tensor import Tensor

_ELEMENTS_PER_BATCH = 1 << 18
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 4096
_ASSUMED_EMBEDDING_SIZE = 64


class ColumnMapping:
    """How a data set's rows become batches of feeds, which is decided from the first block of rows.

    `InputColumns` says which columns each input takes. Every required input must get some.
    """

    def __init__(self, candidates: Sequence[ModelInput], block: ColumnBatch, kept: Sequence[str]) -> None:
        self._columns = columns = InputColumns(candidates, block, kept)
        self.named_columns = columns.named
        self.inputs = columns.inputs  # those that the rows feed
        self.whole_row_input = columns.whole_row_input.name if columns.whole_row_input else None
        if columns.unfed or not self.inputs:
            if not block.names():
                block.raise_first_error()  # bad rows are the reason that it has no columns
            raise _unfed_error(columns.unfed, block)
        for name in kept:
            if not block.has_cells(name):
                raise unknown_name_error(f"column of {block.label}", name, block.names(), block.describe())
        _check_row_width(columns, block)
        values = columns.read(block)
        self._first_values: dict[str, ColumnValues] | None = values  # kept so that `read` need not convert them again
        # The inputs that have no batch axis, and so take one row per run.
        self.unbatched = {each.name for each in self.inputs if _has_no_batch_axis(each, values[each.name])}
        self.fixed_batch_size = self._declared_batch_size()
        self.default_batch_size = _default_batch_size(values, block.size)

    @property
    def feed_names(self) -> list[str]:
        """The names of the tensors that the rows feed. A ragged or sparse input has one for each component."""
        return [component for each in self.inputs for component in each.parts]

    def read(self, block: ColumnBatch) -> dict[str, ColumnValues]:
        """Return each input's values from a block, and record the bad rows in the block.

        The first call must be for the block that the mapping was made from.
        """
        values = self._first_values or self._columns.read(block)
        self._first_values = None
        return {each.name: self._reshape(each, values[each.name], block) for each in self.inputs}

    def feeds(self, values: dict[str, ColumnValues], row_count: int) -> dict[str, Tensor]:
        """Return the feeds for `row_count` rows. To fill a fixed batch size, the last row is repeated."""
        feeds = {}
        for model_input in self.inputs:
            name = model_input.name
            rows = values[name]
            if self.fixed_batch_size and row_count < self.fixed_batch_size:
                rows = take_rows(rows, np.minimum(np.arange(self.fixed_batch_size), row_count - 1))
            if isinstance(rows, RaggedRows):
                assert model_input.composite is not None
                feeds.update(parts_from_row_splits(model_input.composite, rows.values, rows.splits, name))
            else:
                assert isinstance(rows, Tensor)
                feeds[name] = Tensor(rows.dtype, rows.array[0, ...]) if name in self.unbatched else rows
        return feeds

    def _declared_batch_size(self) -> int | None:
        """Return the only batch size that the inputs accept, or None if they accept any."""
        sizes: dict[str, int] = {}
        for model_input in self.inputs:
            shape = model_input.spec.shape
            if shape and shape[0] is not None:
                sizes[model_input.name] = shape[0]
        sizes.update(dict.fromkeys(self.unbatched, 1))
        if len(set(sizes.values())) > 1 or 0 in sizes.values():
            conflict = listed(f"{name} takes {counted(size, 'row')}" for name, size in sizes.items())
            hint = "give a value that is the same for all rows as NAME=VALUE"
            raise InputError(f"no batch size suits the inputs: {conflict}", hint)
        return next(iter(sizes.values()), None)

    def _reshape(self, model_input: ModelInput, values: ColumnValues, block: ColumnBatch) -> ColumnValues:
        """Give each row the shape that the input declares for one row."""
        if model_input.composite is not None:
            return composite_rows(model_input.composite, values)
        row_shape = model_input.spec.shape
        if row_shape is not None and model_input.name not in self.unbatched:
            row_shape = row_shape[1:]
        return reshape_rows(block, values, row_shape, model_input.name)


def _check_row_width(columns: InputColumns, block: ColumnBatch) -> None:
    """Raise InputError if an input that takes one value for each row would get whole rows of several columns."""
    model_input = columns.whole_row_input
    if model_input is None or model_input.spec.shape not in ((), (None,)) or len(columns.row_columns) < 2:
        return
    hint = f"name the column that it takes {model_input.name}, or list the others in --keep"
    if isinstance(block, CsvBatch) and model_input.spec.dtype == STRING:
        hint += "; to feed each line as one string, add --csv sep=none"
    elif isinstance(block, CsvBatch):
        block.file.layout.check_decimal_commas(None, one_column=True)
    has = f"{block.label} has {len(columns.row_columns):,} columns"
    raise InputError(f"{model_input.name} {model_input.spec} takes one value for each row, but {has}", hint)


def _unfed_error(unfed: Sequence[ModelInput], block: ColumnBatch) -> InputError:
    if not unfed:
        hint = f"{block.describe()}; leave at least one input for the data to feed"
        return InputError(f"nothing in {block.label} feeds the run", hint)
    described = listed((f"{each.name} {each.spec}" for each in unfed), 20)
    return InputError(f"{block.label} has nothing for {described}", f"{block.describe()}\n{_advice(unfed)}")


def _advice(unfed: Sequence[ModelInput]) -> str:
    """Say how to feed the inputs that the data has no column for."""
    if any(token_role(each.name, each.spec) == "ids" for each in unfed):
        return "to tokenize a column of text, add --text COLUMN"
    neutral = {each.name: neutral_generator(each.name, each.spec) for each in unfed}
    if all(neutral.values()):
        words = " ".join(f"{quoted(name)}={generator}" for name, generator in neutral.items())
        return f"if each row is one text with no padding, add {words}"
    return f"to use one value for all rows, add {quoted(unfed[0].name)}=VALUE"


def _has_no_batch_axis(model_input: ModelInput, values: ColumnValues) -> bool:
    """Return whether a row of the data fills the whole input, rather than one entry of its first axis."""
    shape = model_input.spec.shape
    if shape is None or model_input.composite:
        return False
    shapes_in_data = [row for row in row_shapes(values)[0] if row is not None]
    if not shape:
        return True
    if any(fit_row(row, shape[1:]) is not None for row in shapes_in_data):
        return False
    return any(fit_row(row, shape) is not None and prod(row) for row in shapes_in_data)


def _default_batch_size(values: dict[str, ColumnValues], row_count: int) -> int:
    """Choose a power of two as the batch size, from a sample of `row_count` rows.

    It is large enough that the overhead of a run is small, and small enough for the activations of images and tokens.
    """
    cost = 0.0
    for column in values.values():
        for tensor in _tensors_in(column):
            cost += _memory_cost(tensor, row_count)
    affordable = int(_ELEMENTS_PER_BATCH * row_count / max(cost, 1))
    power_of_two = 1 << max(affordable.bit_length() - 1, 0)
    return min(max(power_of_two, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)


def _tensors_in(values: ColumnValues) -> list[Tensor]:
    if isinstance(values, VariableShapeRows):
        return [row for row in values.items if row is not None]
    return [values.values if isinstance(values, RaggedRows) else values]


def _memory_cost(tensor: Tensor, row_count: int) -> float:
    """Estimate how many elements a model makes of a tensor."""
    size = prod(tensor.shape)
    if tensor.dtype == STRING:
        return max(size, int(string_lengths(tensor).sum()) / 8)
    if tensor.dtype.kind == "int" and size > row_count:  # several integers per row are probably token ids
        return size * _ASSUMED_EMBEDDING_SIZE
    return size
