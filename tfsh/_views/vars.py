"""The variables of a model or a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator

from tfsh._errors import counted
from tfsh._views.terminal.layout import Document, spec_span
from tfsh._views.terminal.screen import Line, Screen, Span, table


def variables_view(data: Document, with_values: bool, screen: Screen) -> Iterator[Line]:
    rows = data["variables"]

    def remark(row: Document) -> Span:
        if row["key"] is None:
            return ("not in the checkpoint", "warning") if data["checkpoint"] else ""
        if row["in_graph"] is False:
            return "only in the checkpoint", "quiet"
        return ("" if row["key"] == row["name"] else row["key"].removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")), "quiet"

    if values := {row["name"]: row["value"] for row in rows if "value" in row}:
        from tfsh._views.tensor.summary import Display, tensors_view

        yield from tensors_view(values, screen, Display(brief=True))
    cells: list[list[Span]] = [
        [row["name"], spec_span(row), f"{row['size']:,}", ("no value", "warning") if with_values else remark(row)]
        for row in rows
        if "value" not in row
    ]
    yield from map(screen.fit, table(cells, right=[2]))
    yield [(f"{counted(len(rows), 'variable')}, {counted(sum(row['size'] for row in rows), 'element')}", "quiet")]
