"""The definitions of ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfsh._graph.attr_documents import attr_text
from tfsh._views.terminal.layout import Document, block, flowed
from tfsh._views.terminal.screen import Line, Screen, Span, table, wrap


def _arguments(items: Sequence[Document]) -> list[Span]:
    return [
        span for at, item in enumerate(items) for span in (", " * (at > 0), f"{item['name']}: ", (item["type"], "type"))
    ]


def op_line(op: Document) -> list[Span]:
    results: list[Span] = [" → ", *_arguments(op["outputs"])] if op["outputs"] else []
    return [(op["name"], "name"), "(", *_arguments(op["inputs"]), ")", *results]


def ops_view(ops: Sequence[Document], screen: Screen) -> Iterator[Line]:
    rows: Iterator[list[Line]] = ([[(" ".join(op["kernels"]) or "-", "quiet")], op_line(op)] for op in ops)
    return map(screen.fit, table(rows))


def _wrapped(head: str, style: str, column: int, items: Sequence[Line], cells: int, separator: str) -> Iterator[Line]:
    for line in list(flowed(items, cells - column, 1000, separator)) or [[]]:
        yield [(head, style), " " * (column - len(head)) if line else "", *line]
        head = ""


def op_view(op: Document, screen: Screen) -> Iterator[Line]:
    cells = max(screen.width - 12, 40)
    yield [(op["name"], "name"), "  ", ("stateful op" if op["stateful"] else "op", "op")]
    yield from (f"  {line}" for line in wrap(op["summary"], cells))
    yield from block("  obsolete", wrap(op["deprecated"] or "", cells), screen)
    for key in ("inputs", "outputs"):
        yield from block(f"  {key}", table([each["name"], (each["type"], "type")] for each in op[key]), screen)
    column = max((len(each["name"]) + 2 for each in op["attrs"]), default=0)
    lines: list[Line] = []
    for each in op["attrs"]:
        items: list[Line] = [[(each["type"], "type")]]
        items += [f"= {attr_text(each['default'])}"] if each["default"] is not None else []
        items += [[("(inferred)", "quiet")]] if each["inferred"] else []
        items += [[(f"· at least {each['minimum']}", "quiet")]] if each["minimum"] else []
        items += [[("· one of", "quiet")], *map(attr_text, each["allowed"])] if each["allowed"] else []
        lines += _wrapped(each["name"], "none", column, items, cells, " ")
    yield from block("  attrs", lines, screen)
    column, lines = max(map(len, op["kernels"]), default=0) + 2, []
    for device, kernels in op["kernels"].items():
        for at, words in enumerate(_kernel_types(kernels)):
            lines += _wrapped("" if at else device, "none", column, words, cells, " ")
    yield from block("  kernels", lines or [[("none", "warning")]], screen)


def _kernel_types(kernels: Sequence[Document]) -> list[list[Line]]:
    """For each attribute, the types that some kernel takes."""
    types: dict[str, set[str]] = {}
    for kernel in kernels:
        for key, allowed in kernel["constraints"].items():
            types.setdefault(key, set()).update(map(attr_text, allowed))
    if not types or any(not each["constraints"] and not each["label"] for each in kernels):
        return [[[("any type", "quiet")]]]
    return [[[(f"{key}:", "quiet")], *sorted(types[key], key=_by_kind_and_size)] for key in sorted(types)]


def _by_kind_and_size(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name
