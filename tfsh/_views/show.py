"""What `show` found, and below it the values that it holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfsh._tasks.look.show import Shown
from tfsh._views.nodes import function_view, node_view
from tfsh._views.ops import op_view
from tfsh._views.terminal.screen import Line, Screen

if TYPE_CHECKING:
    from tfsh._views.tensor.summary import Display


def shown_view(shown: Shown, everything: bool, display: Display | None, screen: Screen) -> Iterator[Line]:
    """`display` is for the values, where there are any."""
    lines: list[Line] = []
    if shown.kind == "node":
        lines += node_view(shown.document, screen)
    elif shown.kind == "function":
        lines += function_view(shown.document, everything, screen)
    elif shown.kind == "op":
        lines += op_view(shown.document, screen)
    yield from lines
    if display is not None:
        from tfsh._views.tensor.summary import tensors_view

        if lines:
            yield ""
        yield from tensors_view(shown.values, screen._replace(height=max(screen.height - len(lines) - 1, 12)), display)
