"""Pieces that several views share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfsh._graph.dtypes import shape_text
from tfsh._views.terminal.screen import Line, Screen, Span, width

Document = Mapping[str, Any]


def spec_text(item: Document) -> str:
    """'float32[?,3]' from a document with a dtype and a shape; nothing if it has neither."""
    dtype, shape = item.get("dtype"), item.get("shape")
    return "" if dtype is None and shape is None else f"{dtype or '?'}{shape_text(shape)}"


def spec_span(item: Document) -> Span:
    return spec_text(item), "type"


def labelled(label: str, content: Line, column: int = 12) -> Line:
    return [(label.ljust(column - 1) + " ", "quiet"), *([content] if isinstance(content, str) else content)]


def flowed(items: Sequence[Line], cells: int, most_lines: int, separator: str = "  ") -> Iterator[list[Span]]:
    """`items` filled into lines, ending in 'and 12 more' where they do not fit."""
    line: list[Span] = []
    lines = 1
    for at, item in enumerate(items):
        reserve = len(f" and {len(items) - at} more") if lines >= most_lines and at < len(items) - 1 else 0
        if line and width(line) + len(separator) + width(item) + reserve > cells:
            if lines >= most_lines:
                line.append((f" and {len(items) - at} more", "quiet"))
                break
            yield line
            line, lines = [], lines + 1
        line += [separator if line else "", *([item] if isinstance(item, str) else item)]
    if line:
        yield line


def block(label: str, lines: Iterable[Line], screen: Screen, column: int = 12) -> Iterator[Line]:
    """`lines`, with `label` beside the first."""
    for line in lines:
        yield screen.fit(labelled(label, line, column))
        label = ""


def at_most(lines: Iterable[Line], count: int, advice: str) -> list[Line]:
    kept = list(lines)
    if len(kept) > count:
        kept[count - 1 :] = [[(f"and {len(kept) - count + 1:,} more; {advice}", "quiet")]]
    return kept


def share_bar(share: float, cells: int) -> Line:
    """A percentage, and a bar that is `cells` wide at 100%."""
    percent = f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"
    filled = min(max(round(share * cells), 0), cells)
    return [f"{percent:>4} ", ("█" * filled, "bar")] if filled else f"{percent:>4}"
