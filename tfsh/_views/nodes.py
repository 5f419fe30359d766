"""Nodes: as a listing, as a tree, and one in full."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee

from tfsh._graph.attr_documents import attr_text
from tfsh._views.amounts import size_text
from tfsh._views.terminal.layout import Document, at_most, block, flowed, spec_span, spec_text
from tfsh._views.terminal.screen import Line, Screen, Span, cut_middle, spans, table, width

_MOST_INDENT = 24
_MOST_BASE64 = 64
_SAMPLE = 200  # rows
_BATCH = 2000  # rows
_LEAST_SCOPE = 8  # characters that are worth leaving out
_LEAST_INPUTS = 12  # cells in which the inputs are worth showing
_OPAQUE: Line = [("XLA compiles it whole, so its inner tensors cannot be reached", "quiet")]


def parts_view(parts: Sequence[tuple[str, Iterable[Document]]], screen: Screen) -> Iterator[Line]:
    """Each part is a table of its own. In a pipe there are no titles, so that each line is a node."""
    started = False
    for title, rows in parts:
        for at, line in enumerate(listing_view(rows, screen)):
            if not at and started and screen.terminal:
                yield ""
                yield [(title, "title")]
            started = True
            yield line


def listing_view(rows: Iterable[Document], screen: Screen) -> Iterator[Line]:
    cells = max(screen.width - 40, screen.width // 2) if screen.terminal else 1 << 30
    if screen.terminal:
        legend, rows = _abbreviated(rows, screen.width // 4)
        yield from map(screen.fit, legend)
        rows = _narrowed(rows, cells)

    def columns(row: Document) -> Sequence[Line | Span]:
        specs = ", ".join(map(spec_text, row["outputs"])) if "outputs" in row else spec_text(row)
        return [row["name"][:cells], (row["op"], "op"), (specs, "type"), "<" if row["inputs"] else ""]

    # The inputs are put in afterwards: nothing follows them, and measuring text that is not ASCII is slow.
    rows, again = tee(rows)
    for row, line in zip(again, table(map(columns, rows)), strict=True):
        if len(row["name"]) > cells:  # a name that had to stay whole widens only its own row
            line = [row["name"], *spans(line)[2:]]
        if row["inputs"]:
            cramped = screen.terminal and width(line) + _LEAST_INPUTS > screen.width
            line = spans(line)[:-2] if cramped else [*spans(line)[:-1], (f"← {', '.join(row['inputs'])}", "quiet")]
        yield screen.fit(line)


def _narrowed(rows: Iterable[Document], cells: int) -> Iterator[Document]:
    """Names are told apart within a batch of rows, so that a long listing still streams."""
    rest = iter(rows)
    while batch := list(islice(rest, _BATCH)):
        texts = _told_apart([row["name"] for row in batch], cells)
        yield from ({**row, "name": texts[row["name"]]} for row in batch)


def _told_apart(names: Sequence[str], cells: int) -> dict[str, str]:
    """Each name without its middle. Those that differ only there are shown from that scope on, or else whole."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(cut_middle(name, cells), []).append(name)
    texts = {}
    for text, group in alike.items():
        if len(group) == 1:
            texts[group[0]] = text
            continue
        start = os.path.commonprefix(group).rfind("/") + 1  # noqa: RUF071  (not paths)
        for name in group:
            rest = f"…{name[start:]}" if start > len("…/") else name
            texts[name] = cut_middle(rest, cells, head=cells * 3 // 4)
    counts = Counter(texts.values())
    return {name: text if counts[text] == 1 else name for name, text in texts.items()}


def _abbreviated(rows: Iterable[Document], cells: int) -> tuple[list[Line], Iterator[Document]]:
    """Leave out the scope that most names are in, if any is longer than `cells`. The line says which scope."""
    rest = iter(rows)
    first = list(islice(rest, _SAMPLE))
    scopes = Counter(row["name"][: slash.end()] for row in first for slash in re.finditer("/", row["name"]))
    scope = max((each for each, count in scopes.items() if count > max(len(first) / 2, 2)), key=len, default="")
    if len(scope) < _LEAST_SCOPE or max(len(row["name"]) for row in first) <= cells:
        return [], chain(first, rest)

    def short(name: str) -> str:
        return f"…/{name[len(scope) :]}" if name.startswith(scope) else name

    shortened = (
        {**row, "name": short(row["name"]), "inputs": list(map(short, row.get("inputs", ())))}
        for row in chain(first, rest)
    )
    return [[(f"…/ is {scope}", "quiet")]], shortened


def tree_view(rows: Iterable[Document], screen: Screen) -> Iterator[Line]:
    branches: list[str] = []
    if screen.terminal:
        legend, rows = _abbreviated(rows, screen.width // 2)
        yield from map(screen.fit, legend)
    for row in rows:
        depth = row["depth"]
        del branches[max(depth - 1, 0) :]
        # A deep tree stops indenting, and says how deep it is instead.
        stem = "".join(branches[-_MOST_INDENT:]) + ("" if not depth else "└ " if row["last"] else "├ ")
        if depth:
            branches.append("  " if row["last"] else "│ ")
        spec = spec_text(row.get("holds") or row)
        remark = "  (above)" if row["seen"] else "  …" if row["more"] else ""
        level = f"{depth} " if depth > _MOST_INDENT + 1 else ""
        line: Line = [
            (level + stem, "quiet"),
            row["name"],
            "  ",
            (row["op"], "op"),
            (spec and f"  {spec}", "type"),
            (remark, "quiet"),
        ]
        yield screen.fit(line)


def node_view(node: Document, screen: Screen) -> Iterator[Line]:
    yield [(node["name"], "name"), "  ", (node["op"], "op")]
    for label in ("key", "path", "function", "device"):
        if node.get(label):
            yield [(f"  {label}".ljust(12), "quiet"), node[label]]
    if loops := node.get("loops"):
        advice = f"NAME@{','.join(['-1'] * len(loops))} is its last value, and NAME all of them"
        yield from block("  in loop", [" › ".join(loops), [(advice, "quiet")]], screen)
    yield from block("  inputs", table([each["name"], spec_span(each)] for each in node["inputs"]), screen)
    outputs = ([f":{each['index']}", spec_span(each)] for each in node["outputs"] if spec_text(each))
    yield from block("  outputs", table(outputs), screen)
    attrs = dict(node["attrs"])
    if module := node.get("module"):
        platforms = ", ".join(module["platforms"]) or "any platform"
        lines = [f"{module['format']}, {size_text(module['bytes'])}, for {platforms}", _OPAQUE]
        yield from block("  module", lines, screen)
        attrs = {key: value for key, value in attrs.items() if key not in ("module", "platforms")}
    yield from block("  attrs", table([key, attribute_text(value)] for key, value in attrs.items()), screen)
    yield from block("  used by", flowed(node["uses"] or node["consumers"], screen.width - 12, 4), screen)


def attribute_text(value: object) -> str:
    """Like `attr_text`, with long binary data given by its size."""
    if isinstance(value, dict) and len(encoded := value.get("b64", "")) > _MOST_BASE64:
        return f"{size_text(len(encoded.rstrip('=')) * 3 // 4)} of binary data"
    return attr_text(value)


def function_line(function: Document) -> Line:
    def arguments(items: Sequence[Document]) -> list[Span]:
        parts: list[Span] = []
        for item in items:
            kind = spec_text(item) if item["shape"] is not None and item["dtype"] else item["type"]
            parts += [", " if parts else "", f"{item['name']}: ", (kind, "type")]
        return parts

    captures = f" + {function['captures']} captured" if function["captures"] else ""
    own = function["inputs"][: len(function["inputs"]) - function["captures"]]
    return [
        (function["name"], "name"),
        "(",
        *arguments(own),
        (captures, "quiet"),
        ") → ",
        *arguments(function["outputs"]),
    ]


def function_view(function: Document, everything: bool, screen: Screen) -> Iterator[Line]:
    yield function_line(function)
    yield from block("  attrs", table([key, (kind, "type")] for key, kind in function["attrs"].items()), screen)
    yield from block("  gradient", [function["gradient"]] if function["gradient"] else [], screen)
    yield from block("  returns", table([key, f"← {value}"] for key, value in function["returns"].items()), screen)
    yield from block("  callers", flowed(function["callers"], screen.width - 12, 2), screen)
    yield ""
    body = listing_view(function["body"], screen)
    yield from body if everything or not screen.terminal else at_most(body, max(screen.height - 10, 10), "add --all")
