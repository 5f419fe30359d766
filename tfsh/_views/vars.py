"""The variables of a model or a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tfsh._errors import counted
from tfsh._graph.dtypes import shape_text
from tfsh._model.variable_names import attribute_path
from tfsh._views.terminal.layout import Document, spec_span
from tfsh._views.terminal.screen import Line, Screen, Span, cut_middle, table

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

_STATISTICS = 44  # the cells that a tensor's summary line needs for its least, greatest and mean value
_UNNAMED = re.compile(r"Variable(_\d+)?")
_BY_POSITION = re.compile(r"\w*(variables|weights)/\d+")


def _telling_key(row: Document) -> str:
    """A variable's key in the checkpoint, unless that says no more than its name."""
    path = attribute_path(row["key"] or row["name"])
    return "" if path == row["name"] or _BY_POSITION.fullmatch(path) else path


def _label(row: Document) -> str:
    key = _telling_key(row)
    return f"{row['name']} ({key})" if key and _UNNAMED.fullmatch(row["name"]) else str(row["name"])


def _values_view(values: Mapping[str, Tensor], screen: Screen) -> Iterator[Line]:
    """A summary line each. Where long names leave no room for that, the range matters more than the dtype."""
    from tfsh._values.stats import summarize
    from tfsh._views.tensor.cells import number_text
    from tfsh._views.tensor.summary import Display, tensors_view

    heads = max(map(len, values)) + max(len(str(value.spec)) for value in values.values())
    if heads + _STATISTICS <= screen.width:
        yield from tensors_view(values, screen, Display(brief=True))
        return
    rows: list[list[Span]] = []
    for name, value in values.items():
        summary = summarize(value)
        bounds = ["" if each is None else number_text(each, 3) for each in (summary.min, summary.max)]
        fault = "NaN" if summary.nan else "Inf" if summary.pos_inf or summary.neg_inf else ""
        name = cut_middle(name, screen.width - 40) if screen.terminal else name
        rows.append([name, (shape_text(value.shape), "type"), *bounds, (fault, "bad")])
    yield from map(screen.fit, table(rows, ["", "", "min", "max"], right=[2, 3]))


def variables_view(data: Document, with_values: bool, screen: Screen) -> Iterator[Line]:
    rows = data["variables"]

    def remark(row: Document) -> Span:
        if row["key"] is None:
            return ("not in the checkpoint", "warning") if data["checkpoint"] else ""
        if row["in_graph"] is False:
            return "only in the checkpoint", "quiet"
        return _telling_key(row), "quiet"

    if values := {_label(row): row["value"] for row in rows if "value" in row}:
        yield from _values_view(values, screen)
    cells: list[list[Span]] = [
        [row["name"], spec_span(row), f"{row['size']:,}", ("no value", "warning") if with_values else remark(row)]
        for row in rows
        if "value" not in row
    ]
    yield from map(screen.fit, table(cells, right=[2]))
    yield [(f"{counted(len(rows), 'variable')}, {counted(sum(row['size'] for row in rows), 'element')}", "quiet")]
