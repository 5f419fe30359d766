"""Format results as lines of CSV or JSON. For speed, each step works on a whole column."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfsh._errors import InputError, listed
from tfsh._formats.stream.result_batch import ResultBatch, ResultColumn, as_column
from tfsh._formats.tables import arrow
from tfsh._formats.tables.arrow import Column, pc
from tfsh._formats.tables.cell_text import FORMULA, NUMBER_PATTERNS
from tfsh._graph.dtypes import FLOAT64
from tfsh._values.convert import string_tensor
from tfsh._values.serialize import json_values, shortest_decimals
from tfsh._values.tensor import Tensor

_TEXT = pa.large_string()
# The backslash must be replaced first. Control characters and line separators are unsafe in JSON or on a terminal.
_ESCAPED = ["\\", '"', *map(chr, [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029])]
_NON_FINITE = {"nan": '"NaN"', "-nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class CsvResultWriter:
    """Writes batches of results as CSV, with a header before the first.

    An output with several values per row becomes the columns name[0], name[1] and so on. Text is quoted where it
    must be, or always with `quote_all`.
    """

    def __init__(
        self, write: Callable[[bytes], object], separator: str = ",", header: bool = True, quote_all: bool = False
    ) -> None:
        self._write, self._separator = write, separator
        self._has_header = header
        self._needs_quotes = "" if quote_all else r'[",;\t\r\n]|^[ #]| $'  # a pattern
        self._widths: dict[str, int | None] | None = None

    def __call__(self, results: ResultBatch) -> None:
        self.write_columns(results.columns(), results.row_numbers.array[0])

    def write_columns(self, columns: Mapping[str, ResultColumn], first_row: int) -> None:
        """Write some rows. `first_row` is the number of the first, for messages."""
        cells, widths = [], {}
        for name, result in columns.items():
            column, widths[name] = _flatten_fixed_lists(_to_column(result, name))
            if widths[name] != 0:
                texts = self._cells(column, name)
                cells.append(texts if widths[name] is None else _join_runs(texts, widths[name], self._separator))
        if self._widths is None:
            self._widths = widths
            header = [column_name for name, width in widths.items() for column_name in _header_names(name, width)]
            if self._has_header:
                self._write((self._separator.join(self._cells(pa.array(header), "").to_pylist()) + "\n").encode())
        elif widths != self._widths:
            changed = [name for name in {**widths, **self._widths} if widths.get(name, 0) != self._widths.get(name, 0)]
            raise InputError(
                f"a table cannot hold {listed(changed)}, whose shape changes at row {first_row}",
                "write JSON Lines: --json, or -o FILE.jsonl",
            )
        self._write(_to_bytes(_concat(_concat(*cells, separator=self._separator), "\n")))

    def _cells(self, column: Column, name: str) -> Column:
        """Format a column as CSV cells, quoting them and escaping formulas where needed."""
        if _is_number(column):
            return _format_numbers(column).fill_null("")
        try:
            texts = _format_json(column) if pa.types.is_nested(column.type) else column.cast(_TEXT).fill_null("")
        except pa.ArrowException:
            raise InputError(f"a table cannot hold {name}, which is not text", "write JSON Lines or Parquet") from None
        # Escape text that a spreadsheet would run as a formula. A signed number is not a formula.
        risky = arrow.matches(texts, FORMULA)
        if risky.any():
            risky = risky & ~(
                arrow.matches(texts, NUMBER_PATTERNS["point"]) | arrow.matches(texts, NUMBER_PATTERNS["comma"])
            )
            texts = pc.if_else(risky, _concat("'", texts), texts)
        special = pc.match_substring_regex(texts, self._needs_quotes)
        if pc.any(special).as_py():
            texts = pc.if_else(special, _concat('"', pc.replace_substring(texts, '"', '""'), '"'), texts)
        return texts


def _header_names(name: str, width: int | None) -> list[str]:
    return [name] if width is None else [f"{name}[{index}]" for index in range(width)]


def _flatten_fixed_lists(column: Column) -> tuple[Column, Any]:
    """Flatten fixed-size lists. Return the values and how many each row has, which is None for a scalar column."""
    width = None
    while pa.types.is_fixed_size_list(column.type) and not column.null_count:
        width = column.type.list_size * (width or 1)
        column = column.flatten()
    return column, width


def _join_runs(texts: Column, width: int, separator: str) -> Column:
    """Join each run of `width` strings with `separator`."""
    return pc.binary_join(arrow.list_column(texts, np.arange(0, len(texts) + 1, width)), pa.scalar(separator, _TEXT))


def json_lines(results: ResultBatch) -> bytes:
    """Format a JSON object for each row. The top classes go under "top", as in the JSON output of `run`."""
    fields = {name: _format_json(_to_column(result, name)) for name, result in results.columns(ranked=False).items()}
    if results.top:
        key = "top" if "top" not in fields else "tfsh.top"
        fields[key] = _json_objects({name: _top_classes_json(classes) for name, classes in results.top.items()})
    return _to_bytes(_concat(_json_objects(fields), "\n"))


def _top_classes_json(classes: Mapping[str, Tensor]) -> Column:
    """Format each row's top classes as a JSON list of objects."""
    flat = {field: tensor.reshaped((-1,)) for field, tensor in classes.items()}
    texts = _json_objects({field: _format_json(_to_column(tensor, field)) for field, tensor in flat.items()})
    for size in reversed(classes["index"].shape[1:]):
        texts = _concat("[", _join_runs(texts, size, ", "), "]")
    return texts


def _to_column(result: ResultColumn, name: str) -> Column:
    """Convert to Arrow. A float narrower than 32 bits is rounded to the fewest digits that identify it in its dtype."""
    if isinstance(result, Tensor) and result.dtype.kind == "float" and result.dtype.size < 4:
        result = Tensor(FLOAT64, shortest_decimals(result.array))
    return as_column(result, name)


def _is_number(column: Column) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()


def _format_numbers(column: Column) -> Column:
    """Format numbers as text. A float always has a point or an exponent, so that it reads back as a float."""
    if not pa.types.is_floating(column.type):
        return column.cast(_TEXT)
    values = arrow.to_numpy(column)
    texts = (pa.array(values.astype(np.float32), from_pandas=True) if values.itemsize < 4 else column).cast(_TEXT)
    if (values == np.trunc(values)).any():
        texts = pc.if_else(pc.match_substring_regex(texts, r"^-?\d+$"), _concat(texts, ".0"), texts)
    return texts


def _format_json(column: Column) -> Column:
    """Format each element as JSON."""
    kind = column.type
    if _is_number(column):
        texts = _format_numbers(column)
        if pa.types.is_floating(kind) and not pc.all(pc.is_finite(column)).as_py():
            for word, spelled in _NON_FINITE.items():
                texts = pc.if_else(pc.equal(texts, word), pa.scalar(spelled, _TEXT), texts)
    elif arrow.is_list(column):
        splits = arrow.splits_from_lengths(arrow.to_numpy(pc.list_value_length(column).fill_null(0)))
        items = pc.binary_join(arrow.list_column(_format_json(column.flatten()), splits), pa.scalar(", ", _TEXT))
        texts = pc.if_else(column.is_valid(), _concat("[", items, "]"), pa.scalar(None, _TEXT))
    elif pa.types.is_nested(kind):
        texts = pa.array([json.dumps(item, default=str) for item in column.to_pylist()], _TEXT)
    else:
        texts = _json_strings(column)
    return texts.fill_null("null")


def _json_strings(column: Column) -> Column:
    try:
        plain = column.cast(_TEXT)
    except pa.ArrowException:
        return pa.array([_json_bytes(item) for item in column.to_pylist()], _TEXT)
    all_bytes = _to_bytes(plain)
    for character in _ESCAPED:
        if character.encode() in all_bytes:
            plain = pc.replace_substring(plain, character, json.dumps(character)[1:-1])
    return _concat('"', plain, '"')


def _json_bytes(item: object) -> str:
    if not isinstance(item, bytes):
        return json.dumps(item, default=str)
    tensor = string_tensor([item], ())
    return json.dumps(json_values(tensor.array, tensor.dtype))


def _json_objects(fields: Mapping[str, Column]) -> Column:
    """Combine columns of JSON text into one JSON object per row."""
    parts: list[Column | str] = []
    for name, texts in fields.items():
        parts += [f"{', ' if parts else '{'}{json.dumps(name)}: ", texts]
    return _concat(*parts, "}")


def _concat(*parts: Column | str, separator: str = "") -> Column:
    columns: Sequence[Column] = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*columns, pa.scalar(separator, _TEXT))


def _to_bytes(texts: Column) -> bytes:
    return arrow.flat_bytes(texts)[0].tobytes()
