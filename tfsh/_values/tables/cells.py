"""The text of a table's cells: numbers in any locale's spelling, and text that a spreadsheet must not run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from tfsh._errors import InputError
from tfsh._values.scalars import number

_GAPS = "'’ \u00a0\u202f\u2009"
_SPELLINGS = {
    decimal: re.compile(
        rf"[-+\u2212]?(?:[1-9]\d{{0,2}}([{group}{_GAPS}])\d{{3}}(?:\1\d{{3}})*|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}|\d*)"
        rf"(?:{mark}\d+)?(?:(?<=\d)[eE][-+]?\d+)?(?<=\d)",
        re.ASCII,
    )
    for decimal, mark, group in (("point", r"\.", ","), ("comma", ",", r"\."))
}
_TO_PLAIN = {
    "point": str.maketrans("", "", "," + _GAPS),
    "comma": str.maketrans(",", ".", "." + _GAPS),
}
_PLAIN = re.compile(r"[-+\d.eE\n]*", re.ASCII)
_MISSING = {"na", "n/a", "#n/a", "null", "none", "-", "?"}
_ALMOST = re.compile(r"[^\w]{0,3}\d[\d\W]*[^\W\d]{0,3}[\d\W]*|#[A-Z/0]+[!?]")
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[-=+@＝＋－＠])")


def read_number(cell: str, decimal: str) -> Any:
    """The number in `cell` when `decimal` ('point' or 'comma') marks the fraction, else None."""
    cell = cell.strip()
    if len(cell) < 400 and _SPELLINGS[decimal].fullmatch(cell):
        return number(cell.translate(_TO_PLAIN[decimal]))
    if decimal == "comma" and "." in cell:
        return None
    return number(cell[1:-1] if cell.startswith("(") and cell.endswith("j)") else cell)


def is_number(cell: str) -> bool:
    return read_number(cell, "point") is not None or read_number(cell, "comma") is not None


def is_data(cell: str) -> bool:
    """A number, or what was meant for one: a row that holds it must not pass for a header and be dropped."""
    cell = cell.strip()
    return is_number(cell) or cell.lower() in _MISSING or (len(cell) < 40 and bool(_ALMOST.fullmatch(cell)))


def plain_numbers(cells: list[str]) -> list[Any] | None:
    """All of `cells` at speed, if none needs more than Python's own int and float."""
    joined = "\n".join(cells)
    if _PLAIN.fullmatch(joined):
        with suppress(ValueError):
            values = [int(cell) if cell.lstrip("+-").isdigit() else float(cell) for cell in cells]
            if max(map(abs, values), default=0) < 1e308:
                return values
    return None


def choose_decimal(cells: Iterable[str], separator: str, where: Callable[[str], str]) -> str:
    """Which mark the table puts before a fraction. One cell that can be read only one way settles it."""
    proof: dict[str, str] = {}
    doubtful = None
    for cell in cells:
        if "," in cell or (separator == ";" and "." in cell) or ("." in cell and "point" not in proof):
            point, comma = read_number(cell, "point"), read_number(cell, "comma")
            if (point is None) != (comma is None):
                proof.setdefault("comma" if point is None else "point", cell)
            elif point is not None and ("," in cell or separator == ";"):
                doubtful = doubtful or cell
    if len(proof) > 1:
        raise InputError(
            f"{where(proof['comma'])}: {proof['comma']} has a decimal comma, but {proof['point']} has a point",
            "write every number in one way",
        )
    if doubtful and not proof:
        point, comma = (read_number(doubtful, decimal) for decimal in ("point", "comma"))
        raise InputError(
            f"{where(doubtful)}: {doubtful.strip()} may be {point} or {comma}",
            f"add --csv decimal=point for {point}, or --csv decimal=comma for {comma}",
        )
    return next(iter(proof), "point")


def guard(text: str) -> str:
    """An apostrophe before what a spreadsheet would take for a formula. `unguard` undoes it exactly."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
