"""Delimited text to rows of cells: the --csv option, the separator, and rows and columns with nothing in them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tfsh._errors import InputError
from tfsh._values.limits import MAX_TEXT_BYTES
from tfsh._values.tables.cells import is_number

_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|", "none": ""}
_CHOICES = {
    "decimal": {"comma": "comma", ",": "comma", "point": "point", "dot": "point", ".": "point"},
    "header": {"yes": True, "true": True, "no": False, "false": False},
}
_SETTING = re.compile(r"\s*(\w+)=(\w+|\\t|.)\s*,?", re.DOTALL)
_SAMPLE_ROWS = 100
_UNUSED = "\x1f"  # the separator of a single column, whose quotes still count


class Options(NamedTuple):
    """What --csv settles. Whatever is None is found from the file."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0


class Row(NamedTuple):
    line: int
    cells: list[str]


def parse_options(text: str | None) -> Options:
    options, at = Options(), 0
    while text and at < len(text):
        match = _SETTING.match(text, at)
        key, value = match.groups() if match else ("", "")
        setting: object = _CHOICES.get(key, {}).get(value.lower())  # type: ignore[attr-defined]
        if key == "sep" and value not in '"\n\r\0':
            setting = _NAMES.get(value, value if len(value) == 1 else None)
        elif key == "skip" and value.isdecimal() and len(value) < 10:
            setting = int(value)
        if match is None or setting is None:
            raise InputError(
                f"--csv cannot take {text[at:]!r}",
                "it takes sep=comma|semicolon|tab|space|none, decimal=point|comma, header=yes|no and skip=LINES",
            )
        options, at = options._replace(**{key: setting}), match.end()  # type: ignore[arg-type]
    return options


def split(text: str, label: str, options: Options, words: bool) -> tuple[list[Row], str]:
    """The rows that hold something, and the separator. With `words`, the cells are text, so # starts no comment."""
    separator, skip = options.sep, options.skip
    if declared := re.match(r'"?sep=([^"\n\0])"?[,;\t]*\n', text):  # Excel's way to name it
        separator, skip = declared[1] if separator is None else separator, max(skip, 1)
    if skip:
        lines = text.split("\n", skip)
        text = "\n" * (len(lines) - 1) + (lines[-1] if len(lines) > skip else "")  # line numbers stay the file's
    if separator is None:
        separator = _separator(text[: 1 << 18], options.decimal, words)
    try:
        rows = list(_rows(text, separator, words, strict=True))
    except csv.Error as error:
        hint = 'inside quotes, write a quote twice: ""; for plain lines of text, add --csv sep=none'
        raise InputError(f"{label}, {error}", hint) from None
    if any(len(row.cells) > 1 for row in rows):
        rows = [row for row in rows if row.cells != [""]]
    if not rows:
        raise InputError(f"{label} holds no values")
    return rows, separator


def _rows(text: str, separator: str, words: bool, strict: bool) -> Iterator[Row]:
    if not separator:
        yield from (Row(at, [line]) for at, line in enumerate(text.split("\n"), 1) if line.strip())
        return
    if separator == " ":
        text = re.sub(r"(?m)^ +|(?<! ) +$", "", text.replace("\t", " "))
    csv.field_size_limit(MAX_TEXT_BYTES)
    if separator != " " and (f" {separator}" in text or " \n" in text or text.endswith(" ")):
        # The csv module strips the padding before a cell, but not after it.
        mark = re.escape(separator)
        text = re.sub(rf'(?<![^{mark}\n])( *"[^"]*(?:""[^"]*)*")|(?<! ) +(?=[{mark}\n]|\Z)', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            # A lone "" is how programs write an empty cell in a table of one column.
            filled = any(map(str.strip, cells)) or cells == [""]
            if filled and (words or line == 1 or not re.match(r"#(?:\s|$)", cells[0])):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise csv.Error(f"line {line}: a quote is not closed where its cell ends") from None


def _separator(sample: str, decimal: str | None, words: bool) -> str:
    """The one that gives most rows of numbers, else most rows of one width. The rarer in text wins a tie."""
    best, choice = (0, 0), _UNUSED if words or decimal == "comma" else ","
    for separator in "\t;|, ":
        if separator not in sample or (separator == "," and decimal == "comma" and '"' not in sample):
            continue
        rows = [row.cells for row in islice(_rows(sample, separator, words, strict=False), _SAMPLE_ROWS)]
        wide = [cells for cells in rows if len(cells) > 1]
        numeric = sum(all(is_number(cell) for cell in cells[:20] if cell.strip()) for cells in wide)
        alike = max(Counter(map(len, wide)).values(), default=0)
        if not numeric and (separator == " " or alike * 2 <= len(rows) - 2 * (not words)):
            continue
        if (numeric, alike) > best:
            best, choice = (numeric, alike), separator
    return choice


def filled_width(cells: list[str]) -> int:
    """How many cells a row has, less the empty ones at its end."""
    width = len(cells)
    while width > 1 and not cells[width - 1].strip():
        width -= 1
    return width
