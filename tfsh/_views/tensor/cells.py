"""How one element of a tensor is shown to a person."""

from __future__ import annotations

import math

from tfsh._graph.dtypes import DType
from tfsh._text import printable
from tfsh._values.blocks import native
from tfsh._values.document import shortest
from tfsh._values.tensor import Array
from tfsh._views.amounts import size_text
from tfsh._views.terminal.screen import Span, cut, plain, width

_ESCAPES = str.maketrans({'"': '\\"', "\\": "\\\\"})
_WHITESPACE = str.maketrans("", "", "\t\n\r\x1b")


def number_text(value: float, precision: int = 4) -> str:
    if isinstance(value, int):
        return str(value)
    # 12346 is shorter than 1.235e+04, and easier on the eye.
    if 10.0 ** min(precision, 20) - 0.5 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.{max(precision, 1)}g}"


def as_text(data: bytes) -> str | None:
    """`data` as text, unless it is binary."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if min(text[:1000].translate(_WHITESPACE), default=" ") >= " " else None


def string_text(data: bytes, cells: int | None) -> str:
    """Text in quotes, or binary as its length and first bytes; within `cells` where that leaves room for any."""
    text = as_text(data)
    if text is not None:
        body = printable(text[:cells].translate(_ESCAPES))
        if cells is None or (len(text) <= cells and width(body) + 2 <= cells):
            return f'"{body}"'
        return f'"{plain(cut(body + "  ", max(cells - 2, 2)))}"'
    pieces = [chr(byte).translate(_ESCAPES) if 32 <= byte < 127 else f"\\x{byte:02x}" for byte in data[:cells]]
    if cells is None or (len(data) <= cells and sum(map(len, pieces)) + 3 <= min(cells, 48)):
        return f'b"{"".join(pieces)}"'
    size, prefix = size_text(len(data)), ""
    for piece in pieces:
        if len(prefix + piece) > min(cells, 48) - len(size) - 7:
            break
        prefix += piece
    return f'<{size} b"{prefix}…">' if prefix else f"<{size}>"


def cell_spans(flat: Array, dtype: DType, precision: int, cells: int | None) -> list[Span]:
    """`cells` bounds the width of a string; None shows it whole."""
    if dtype.kind == "string":
        return [string_text(item, cells) for item in flat]
    if dtype.kind == "bool":
        return ["true" if item else "false" for item in flat.tolist()]
    if dtype.kind == "int":
        return list(map(str, native(flat).tolist()))
    if dtype.kind == "complex":
        pairs = zip(shortest(flat.real).tolist(), shortest(flat.imag).tolist(), strict=True)
        return [
            f"{number_text(real, precision)}{'-' if imaginary < 0 else '+'}{number_text(abs(imaginary), precision)}j"
            for real, imaginary in pairs
        ]
    values = (shortest(flat) if precision > 6 else native(flat)).tolist()
    return [number_text(value, precision) if math.isfinite(value) else (str(value), "bad") for value in values]
