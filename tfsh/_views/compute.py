"""Handles, the parts of a parallel value, the tape and gradient checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from tfsh._errors import counted
from tfsh._runtime.eager.handles import parts_of
from tfsh._values.tensor import Tensor
from tfsh._views.tensor.summary import Display, tensors_view
from tfsh._views.terminal.layout import Document, labelled, spec_span
from tfsh._views.terminal.screen import Line, Screen, Span, table

_NARROWEST = 30


def parts_view(
    values: Mapping[str, Tensor], devices: Sequence[str], screen: Screen, display: Display
) -> Iterator[Line]:
    """A column for each device, in as many rows of columns as the width needs."""
    across = max(min(len(devices), screen.width // _NARROWEST), 1)
    rows = -(-len(devices) // across)
    narrow = screen._replace(width=(screen.width + 3) // across - 5, height=max(screen.height // rows - 1, 8))
    for start in range(0, len(devices) if values else 0, across):
        columns: list[list[Line]] = []
        for at in range(start, min(start + across, len(devices))):
            lines = tensors_view({name: parts_of(each)[at] for name, each in values.items()}, narrow, display)
            columns.append([[(devices[at], "title")], *map(narrow.fit, lines)])
        bars: list[Line] = [[("│", "quiet")]] * max(map(len, columns))
        spaced = [each for column in columns for each in (bars, column)][1:]
        yield from table(zip_longest(*spaced, fillvalue=""))


def handles_view(name: str, parts: Sequence[Document], screen: Screen) -> Iterator[Line]:
    for at, part in enumerate(parts):
        yield [(name, "name"), f"  part {at}" if len(parts) > 1 else "", "  ", spec_span(part)]
        size = None if part["bytes"] is None else f"{part['bytes']:,}"
        facts = {
            "state": part["state"],
            "variable": part["variable"] and [spec_span(part["variable"])],
            "device": part["device"] or (not part["state"] and "none; it is in tfsh's own memory"),
            "backing": part["backing_device"],
            "bytes": size,
        }
        yield from (screen.fit(labelled(f"  {label}", fact)) for label, fact in facts.items() if fact)


def tape_view(tape: Document, screen: Screen) -> Iterator[Line]:
    rows: list[list[Line | Span]] = []
    for number, entry in enumerate(tape["entries"], 1):
        results = [span for each in entry["outputs"] for span in (", ", f"{each['name']} ", spec_span(each))][1:]
        inputs = " ".join(each["name"] for each in entry["inputs"])
        rows.append([(str(number), "quiet"), (entry["op"], "op"), inputs, ["→ ", *results] if results else ""])
    yield from map(screen.fit, table(rows, right=[0]))
    yield [(f"{'recording' if tape['recording'] else 'stopped'}, with {counted(len(rows), 'step')}", "quiet")]


def check_view(checks: Mapping[str, Document]) -> Iterator[Line]:
    for name, check in checks.items():
        worst = check["worst"] or {"gradient": 0, "numeric": 0}
        claim, numeric = float(worst["gradient"]), float(worst["numeric"])
        kinks = f"; {check['kinks']:,} on kinks, which have no one slope" if check["kinks"] else ""
        if not check["ok"]:
            where = f"{name}{worst['index'] or ''}"
            yield [("✗ ", "bad"), f"{where} is {claim:.4g}, but finite differences give {numeric:.4g}"]
        elif check["checked"]:
            how = f"{counted(check['checked'], 'element')} within {abs(claim - numeric):.2g}{kinks}"
            yield [("✓ ", "good"), f"{name} agrees with finite differences", (f"  {how}", "quiet")]
        else:
            yield [("? ", "warning"), f"{name} has no element to check{kinks}"]
