"""A value as it fills a pane: one of the plots that suit it, or its numbers."""

from __future__ import annotations

from collections.abc import Mapping

from tfsh._values.tensor import Tensor
from tfsh._views.plot.choose import choose_kind, plot_view
from tfsh._views.show import entries_view
from tfsh._views.tensor.summary import Display, tensors_view
from tfsh._views.terminal.screen import Line, Screen

_NUMBERS = "numbers"
_FEW = 32  # elements, which are quicker to read than to see


def value_lines(values: Mapping[str, Tensor], form: int, precision: int, screen: Screen) -> list[Line]:
    """`form` counts on through the ways to show them. Only the first of several values is plotted."""
    if list(values) == ["keys", "values"]:
        return list(entries_view(values, False, precision, screen.height - 2, screen))
    name, tensor = next(iter(values.items()))
    forms = _forms(tensor)
    chosen = forms[form % len(forms)]
    if chosen == _NUMBERS:
        return list(tensors_view(values, screen, Display(precision=precision)))
    return list(plot_view(name, tensor, chosen, screen))


def _forms(tensor: Tensor) -> list[str]:
    if tensor.dtype.kind in ("string", "opaque") or tensor.array.size < 2:
        return [_NUMBERS]
    plot = choose_kind(tensor)
    first = [_NUMBERS, plot] if tensor.array.size <= _FEW else [plot, _NUMBERS]
    return list(dict.fromkeys([*first, "histogram"]))
