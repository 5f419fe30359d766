"""Tables, Parquet files and TFRecord files as values: all of their rows at once."""

from __future__ import annotations

from collections.abc import Mapping

from tfsh._errors import InputError, unknown
from tfsh._graph.dtypes import STRING, Spec
from tfsh._records import read_records
from tfsh._values.convert import strings
from tfsh._values.files.source import Source
from tfsh._values.literal import unquote
from tfsh._values.scope import Scope
from tfsh._values.tables.columns import Columns
from tfsh._values.tables.layout import Wanted
from tfsh._values.tables.options import options_for
from tfsh._values.tables.table import fitted, read_table
from tfsh._values.tensor import Tensor


def read_columns(source: Source, key: str, spec: Spec, scope: Scope, name: str) -> Tensor:
    """The columns that `key` lists. Without one: a file's records, or the column called `name`, or else all."""
    if not key and source.format() == "records" and spec.dtype in (None, STRING):
        records = _records(source)
        return strings(records, () if spec.shape == () and len(records) == 1 else (len(records),))
    titles = [unquote(key.strip())] if key else [name]
    if key and unquote(key.strip()) == key.strip():
        titles = [part.strip() for part in key.split(",")]
    text = spec.dtype == STRING
    wanted = Wanted(titles, titles if text else (), words=text and not key)
    table = _table(source, scope, wanted, wide=len(spec.shape or ()) > 1)
    found = [table.titles.find(title) for title in titles]
    if not key:
        return fitted(table, found[0] or table.filled(), spec, name)
    for title, columns in zip(titles, found, strict=True):
        if not columns:
            raise unknown(f"{table.noun} of {source.label}", title, table.names(), table.describe())
    return fitted(table, [column for columns in found for column in columns], spec, name)


def read_named(source: Source, specs: Mapping[str, Spec], scope: Scope) -> tuple[dict[str, Tensor], str]:
    """The columns that are named like inputs, and a description of all that there are."""
    table = _table(source, scope, Wanted(specs, [name for name in specs if specs[name].dtype == STRING]))
    found = {name: columns for name in specs if (columns := table.titles.find(name))}
    return {name: fitted(table, columns, specs[name], name) for name, columns in found.items()}, table.describe()


def _records(source: Source) -> list[bytes]:
    with source.stream() as stream:
        return list(read_records(stream, source.label))


def _table(source: Source, scope: Scope, wanted: Wanted, wide: bool = True) -> Columns:
    kind = source.format()
    if kind == "records":
        from tfsh._values.records.blocks import Records

        return Records(source.label, _records(source)).examples
    with source.stream() as stream:
        if kind == "parquet":
            from tfsh._values.tables.parquet import Parquet

            table = next(Parquet(stream, source.label).blocks(whole=True), None)
            if table is None:
                raise InputError(f"{source.label} holds no values")
            return table
        source.refuse_long_text()
        options = options_for(scope.csv, source.extension, lines=wanted.words and not wide)
        return read_table(stream.read, source.label, options, wanted, scope.note)
