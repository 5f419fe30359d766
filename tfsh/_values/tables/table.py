"""CSV and its kin: which rows are titles, header and data, and the tensors in their columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from tfsh._errors import InputError, counted, listed
from tfsh._graph.dtypes import STRING, DType, Spec
from tfsh._values.nested import from_leaves
from tfsh._values.shapes import fit_table, shape_error
from tfsh._values.tables import cells as spelling
from tfsh._values.tables.rows import Options, Row, filled_width, split
from tfsh._values.tensor import Tensor

_MOST_TITLES = 50
_ONE_DECIMAL = re.compile(r"[-+\u2212]?\d+(?:\.\d{3})*(?:,\d+(?:[eE][-+]?\d+)?)?")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", spelling.unguard(name).removeprefix("#").strip().casefold()).removesuffix(":0")


class Table:
    """`names` are those that the header may hold; `words` says that the cells are wanted as text."""

    def __init__(
        self, text: str, label: str, options: Options, names: Collection[str] = (), words: bool = False
    ) -> None:
        self.label = label
        self.options = options
        rows, self.separator = split(text, label, options, words)
        start, header = self._find_start(rows, names, words)
        self.rows = rows[start:]
        if not self.rows:
            raise InputError(f"{label} has a header but no values", "if that line is a value, add --csv header=no")
        self._check_decimal_commas(header)
        self.header = [cell.strip() for cell in header.cells] if header else []
        self.columns = self._find_columns(header, words)

    def _find_start(self, rows: list[Row], names: Collection[str], words: bool) -> tuple[int, Row | None]:
        """Where the data starts, and the header."""
        if self.options.header is False:
            return 0, None
        top, keys = rows[:_MOST_TITLES], set(map(_key, names))
        counts = Counter(filled_width(row.cells) for row in rows[: 4 * _MOST_TITLES])
        width = max(counts, key=lambda size: (counts[size], size))
        # A title is narrower than the table, and does not start with a number.
        first = next(
            at
            for at, row in enumerate(rows)
            if filled_width(row.cells) >= width or spelling.is_data(next(filter(str.strip, row.cells), ""))
        )
        numbers = next((at for at in range(first, len(top)) if any(map(spelling.is_data, top[at].cells))), None)
        for at in range(first, len(top) if numbers is None else numbers + 1):
            # Among text, the name is a header only where a table can start, and anywhere else a value.
            above = rows[at - 1]
            starts = at == first or rows[at].line > above.line + 1 or above.cells[0][:1] in ("", "#")
            if (starts or not words) and any(_key(re.sub(r"\[\d+\]$", "", cell)) in keys for cell in rows[at].cells):
                return at + 1, rows[at]
        if self.options.header or self._numbered(rows[first : first + _MOST_TITLES]):
            first = numbers - 1 if numbers and numbers > first and not words else first
            return first + 1, rows[first]
        if words or numbers is None:
            # Text over a column that is all numbers is a header. Nothing else tells one from text.
            columns = zip(*(row.cells for row in top[first + 1 :]), strict=False)
            if width > 1 and first + 1 == numbers and any(all(map(spelling.is_number, cells)) for cells in columns):
                return numbers, rows[first]
            return 0, None
        # Right under a header, an empty cell or 'about 3' is a bad value, and not a second header.
        if width == 1 and numbers > 1 and rows[numbers - 1].line == rows[numbers - 2].line + 1:
            cell = rows[numbers - 1].cells[0]
            numbers -= not cell or (cell[0] != "#" and any(map(spelling.is_number, cell.split())))
        return numbers, rows[numbers - 1] if numbers else None

    def _numbered(self, rows: list[Row]) -> bool:
        """Whether the first row is the 0,1,2 that pandas writes over columns with no names."""
        cells = rows[0].cells
        indexed = len(cells) > 1 and not cells[0]
        if len(rows) < 2 or cells[indexed:] != [str(at) for at in range(len(cells) - indexed)]:
            return False
        if indexed:
            return all(row.cells[0] == str(at) for at, row in enumerate(rows[1:]))
        if len(cells) > 1 and all("." in cell for row in rows[1:] for cell in row.cells):
            raise InputError(
                f"{self.label}, line {rows[0].line}: {', '.join(cells[:3])} may be a header or values",
                "add --csv header=yes or --csv header=no",
            )
        return False

    def _check_decimal_commas(self, header: Row | None, one_column: bool = False) -> None:
        """1,5 on every line is two columns, unless something speaks for one."""
        if self.separator != "," or self.options.sep or self.options.decimal:
            return
        if not all(len(row.cells) <= 2 and _ONE_DECIMAL.fullmatch(",".join(row.cells).strip()) for row in self.rows):
            return
        pairs = [row for row in self.rows if len(row.cells) == 2]
        padded = any(re.fullmatch(r"0\d+", row.cells[1]) or row.cells[0] == "-0" for row in pairs)
        hints = one_column or len(pairs) < len(self.rows) or (len(header.cells) == 1 if header else padded)
        if pairs and hints:
            raise InputError(
                f"{self.label}, line {pairs[0].line}: {','.join(pairs[0].cells)} may be one number or two",
                "add --csv decimal=comma for one, or --csv sep=comma for two",
            )

    def _find_columns(self, header: Row | None, words: bool) -> list[int]:
        widths = [filled_width(row.cells) for row in self.rows]
        width = max(widths)
        for row in self.rows:
            if len(row.cells) < width:
                other = self.rows[widths.index(width)]
                raise InputError(
                    f"{self.label}: line {row.line} has {counted(len(row.cells), 'cell')}, "
                    f"but line {other.line} has {width:,}",
                    "for whole lines of text, add --csv sep=none"
                    if words
                    else "every row needs a value for each column; remove notes, or skip titles with --csv skip=LINES",
                )
        if header and 1 < filled_width(header.cells) < width and len(header.cells) < width:
            raise InputError(
                f"{self.label}: the header (line {header.line}) has {len(header.cells)} cells, the rows {width}",
                f"quote numbers that hold a comma; if it is a title, add --csv skip={header.line}",
            )
        width = max(width, min(filled_width(self.header), min(len(row.cells) for row in self.rows)))
        titles = self.header + [""] * width
        columns = [at for at in range(width) if titles[at] or any(row.cells[at].strip() for row in self.rows)] or [0]
        if len(columns) > 1 and header and not titles[0] and all(titles[at] for at in columns[1:]):
            index = [row.cells[0].strip() for row in self.rows]
            if any(index == [str(start + at) for at in range(len(index))] for start in (0, 1)):
                return columns[1:]  # the row numbers of pandas or R
        return columns

    def find(self, name: str) -> list[int]:
        """The column called `name`, or the columns `name[0]`, `name[1]` and so on. Failing that, in any case."""
        for spell in (spelling.unguard, _key):
            titles = [spell(title) for title in self.header]
            wanted = name if spell is spelling.unguard else spell(name)
            found = [at for at, title in enumerate(titles) if title == wanted and at in self.columns]
            if len(found) > 1:
                raise InputError(f"{self.label} has {len(found)} columns named {name!r}", "rename all but one")
            places = {titles[at]: at for at in self.columns if at < len(titles)}
            if not found:
                while (part := f"{wanted}[{len(found)}]") in places:
                    found.append(places[part])
            if found:
                return found
        return []

    def describe(self) -> str:
        return f"its columns are {listed(filter(None, self.header))}" if self.header else "it has no header row"

    def tensor(self, columns: Sequence[int], spec: Spec, name: str, others: Iterable[int] = ()) -> Tensor:
        """`others` are more columns of numbers, which may show how this table marks its decimals."""
        shape = fit_table(len(self.rows), len(columns), spec.shape)
        if shape is None:
            if fit_table(len(self.rows), 1, spec.shape):
                self._check_decimal_commas(None, one_column=True)
            hint = f"{self.label} has {counted(len(self.rows), 'row')} of {counted(len(columns), 'column')}"
            if spec.dtype == STRING and not spec.shape:
                hint = f"to feed the whole file as one string: {name}=bytes(@{self.label})"
            elif spec.dtype == STRING and not self.header:
                hint += "; for whole lines of text, add --csv sep=none"
            elif self.header and len(columns) > 1:
                hint += f"; pick one with @{self.label}[COLUMN]"
            raise shape_error((len(self.rows), len(columns)), spec, name, hint)
        cells = [row.cells[at] for row in self.rows for at in columns]
        dtype = spec.dtype
        if dtype == STRING or (dtype is None and not any(map(spelling.is_number, cells))):
            return from_leaves(list(map(spelling.unguard, cells)), shape, STRING, name)
        values = None
        decimal = self.options.decimal
        if decimal == "point" or (decimal is None and self.separator != ";" and not others):
            values = spelling.plain_numbers(cells)
        if values is None:
            evidence = chain(cells, (row.cells[at] for at in others for row in self.rows))
            decimal = decimal or spelling.choose_decimal(evidence, self.separator, self._where)
            values = spelling.plain_numbers(cells) if decimal == "point" else None
            values = values or [spelling.read_number(cell, decimal) for cell in cells]
            if None in values:
                row, column = divmod(values.index(None), len(columns))
                raise self._not_a_number(self.rows[row], columns[column], dtype, name)
        return from_leaves(values, shape, dtype, name)

    def _where(self, cell: str) -> str:
        return f"{self.label}, line {next(row.line for row in self.rows if cell in row.cells)}"

    def _not_a_number(self, row: Row, column: int, dtype: DType | None, name: str) -> InputError:
        cell = row.cells[column].strip()
        where = f"{self.label}, line {row.line}, column {column + 1}"
        if not cell:
            return InputError(f"{where} is empty", "fill it in; write nan for a missing float")
        if self.header and len(self.rows) > 1 and not any(spelling.is_data(other.cells[column]) for other in self.rows):
            hint = f"{self.describe()}; pick some with @{self.label}[NAME,NAME]"
        elif row is self.rows[0] and not any(map(spelling.is_number, row.cells)) and self.header:
            hint = f"if that line holds units or titles, add --csv skip={row.line}"
        elif row is self.rows[0] and not self.header and self.options.header is None:
            hint = "write bare numbers; if that line is a header, add --csv header=yes"
        elif spelling.is_number(cell):
            hint = "check --csv decimal="
        else:
            hint = "write bare numbers, with no units or totals; write nan for a missing float"
        return InputError(f"{where}: {cell[:40]!r} is not a number, and {name} takes {dtype or 'numbers'}", hint)
