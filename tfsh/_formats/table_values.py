"""Join all the rows of a CSV, JSON, Parquet or TFRecord file into tensors, as the value of an @FILE."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tfsh._errors import InputError, counted, unknown_name_error
from tfsh._formats.file_source import FileSource
from tfsh._formats.input_columns import InputColumns, ModelInput, composite_rows, plan_reading
from tfsh._formats.literal import unquote
from tfsh._formats.records.tfrecord_reader import TFRecordBatch
from tfsh._formats.row_reader import ReadPlan, read_batches
from tfsh._formats.tables.arrow_batch import ArrowBatch
from tfsh._formats.tables.column_batch import ColumnBatch, ColumnValues
from tfsh._formats.tables.column_names import WantedColumns
from tfsh._formats.tables.csv_reader import CsvBatch
from tfsh._formats.tables.row_shapes import stack_rows
from tfsh._graph.dtypes import STRING, TensorSpec
from tfsh._model.composites import CompositeSpec
from tfsh._text import quoted
from tfsh._values.composite_parts import CompositeParts, parts_from_row_splits, split_composite
from tfsh._values.shapes import fit_table, shape_error
from tfsh._values.tensor import Tensor


def read_table(source: FileSource, plan: ReadPlan) -> ColumnBatch:
    """Read all of a file's rows as one batch. Raise InputError if it has none, or one that is malformed."""
    if source.format() in ("table", "json"):
        source.check_text_size()
    batches = list(read_batches(source, plan._replace(single_batch=True)))
    if not batches:
        raise InputError(f"{source.label} holds no values")
    batches[0].raise_first_error()
    return batches[0]


def read_columns(source: FileSource, key: str, spec: TensorSpec, name: str) -> Tensor:
    """Read the columns that `key` lists as one tensor.

    With an empty `key`, read a TFRecord file's serialized records, or the column called `name`, or else all columns.
    """
    if not key and source.format() == "records" and spec.dtype in (None, STRING):
        table = read_table(source, ReadPlan(WantedColumns()))
        return _join_rows(table, table.entire_rows(name, TensorSpec(STRING), ()), spec, name)
    return _join_rows(*_read_input(source, key, ModelInput(name, spec, True)), spec, name)


def read_composite(source: FileSource, key: str, composite: CompositeSpec, name: str) -> CompositeParts:
    """Read a ragged or sparse input from a column of lists, or else from several columns as a dense tensor."""
    table, values = _read_input(source, key, ModelInput(name, composite.spec, True, composite))
    if isinstance(values, Tensor):
        return split_composite(_join_rows(table, values, TensorSpec(values.dtype), name), composite, name)
    return _composite_parts(table, values, composite, name)


def column_readers(source: FileSource) -> dict[str, Callable[[TensorSpec, str], Tensor]]:
    """Read a table, and return a function for each column that joins its rows for an input's spec and name."""
    table = read_table(source, ReadPlan(WantedColumns()))

    def read(column: str, spec: TensorSpec, name: str) -> Tensor:
        return _join_rows(table, table.values(column, spec), spec, name)

    return {column: partial(read, column) for column in table.names()}


def table_feeds(table: ColumnBatch, inputs: Sequence[ModelInput]) -> dict[str, Tensor]:
    """Build a feed for each input that has a column, or that parses tf.Examples built from the columns."""
    columns = InputColumns(inputs, table, allow_whole_rows=False)
    values = columns.read(table)
    feeds: dict[str, Tensor] = {}
    for model_input in columns.inputs:
        name = model_input.name
        if model_input.composite:
            feeds.update(_composite_parts(table, values[name], model_input.composite, name))
        else:
            feeds[name] = _join_rows(table, values[name], model_input.spec, name)
    return feeds


def _read_input(source: FileSource, key: str, model_input: ModelInput) -> tuple[ColumnBatch, ColumnValues]:
    """Read a table, and return it with the values for one input: the columns that `key` lists, or else its own."""
    name, dtype = model_input.name, model_input.spec.dtype
    if not key:
        table = read_table(source, plan_reading([model_input]))
        return table, InputColumns([model_input], table).read(table)[name]
    picked = [unquote(key.strip())]
    if picked == [key.strip()]:
        picked = [part.strip() for part in key.split(",")]
    wanted = WantedColumns(picked, picked if dtype == STRING else (), list_names=model_input.list_names)
    table = read_table(source, ReadPlan(wanted))
    table = table.decoded() if isinstance(table, TFRecordBatch) else table
    assert isinstance(table, ArrowBatch)
    indices = []
    for column_name in picked:
        if not table.has(column_name):
            raise unknown_name_error(f"{table.noun} of {source.label}", column_name, table.names(), table.describe())
        indices += table.column_names.find(column_name)
    is_optional = model_input.composite is not None and table.holds_lists(indices, dtype, name)
    return table, table.read_stacked(indices, dtype, name, is_optional)


def _composite_parts(table: ColumnBatch, values: ColumnValues, composite: CompositeSpec, name: str) -> CompositeParts:
    table.raise_first_error()
    lists = composite_rows(composite, values)
    return parts_from_row_splits(composite, lists.values, lists.splits, name)


def _join_rows(table: ColumnBatch, values: ColumnValues, spec: TensorSpec, name: str) -> Tensor:
    """Join the rows' values into one tensor of the shape of `spec`, raising the first row error.

    The cells of a delimited file may also be one value that is laid out as a grid, such as a picture.
    """
    if not (isinstance(table, CsvBatch) and isinstance(values, Tensor)):
        return stack_rows(table, values, spec, name)
    width = values.array.size // table.size
    shape = fit_table(table.size, width, spec.shape)
    if shape is None:
        raise _grid_shape_error(table, width, spec, name)
    table.raise_first_error()
    return values.reshaped(shape)


def _grid_shape_error(table: CsvBatch, width: int, spec: TensorSpec, name: str) -> InputError:
    """Build the error for a table whose rows and columns do not fit the input's shape."""
    layout = table.file.layout
    if spec.dtype != STRING and fit_table(table.size, 1, spec.shape):
        layout.check_decimal_commas(None, one_column=True)
    hint = f"{table.label} has {counted(table.size, 'row')} of {counted(width, 'column')}"
    if spec.dtype == STRING and not spec.shape:
        hint = "to feed the whole file as one string: " + quoted(f"{name}=bytes(@{table.label})")
    elif spec.dtype == STRING and not layout.header:
        hint += "; for whole lines of text, add --csv sep=none"
    elif layout.header and width > 1:
        hint += f"; pick one with @{table.label}[COLUMN]"
    return shape_error((table.size, width), spec, name, hint)
