"""The overview of a model, in one screen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfsh._errors import counted
from tfsh._views.amounts import size_text
from tfsh._views.terminal.layout import Document, at_most, block, flowed, labelled, spec_span, spec_text
from tfsh._views.terminal.screen import Line, Screen, Span, table

_FORMATS = {
    "graphdef": "GraphDef",
    "metagraph": "MetaGraphDef",
    "savedmodel": "SavedModel",
    "function-library": "function library",
    "checkpoint": "checkpoint",
}
_ALL = "info --all"


def info_view(info: Document, functions: Sequence[str], everything: bool, screen: Screen) -> Iterator[Line]:
    room = 10**9 if everything else max(min(screen.height, 40) - 15, 8)
    yield screen.fit(_headline(info))
    if len(info["tag_sets"]) > 1 or info["tags"]:
        others = [",".join(tags) for tags in info["tag_sets"] if tags != info["tags"]]
        yield labelled("tags", [",".join(info["tags"]), (f"  (also: {'; '.join(others)})" if others else "", "quiet")])
    if info["format"] != "checkpoint":
        yield labelled("graph", f"{counted(info['nodes'], 'node')}, {counted(info['functions'], 'function')}")
    if info["parameters"] or info["variables"]:
        variables = counted(info["variables"], "variable") if info["variables"] else "frozen"
        yield labelled("parameters", [f"{info['parameters']:,}", (f"  ({variables})", "quiet")])
    if info["checkpoint"] and info["format"] not in ("savedmodel", "checkpoint"):
        yield screen.fit(labelled("checkpoint", info["checkpoint"]["prefix"]))
    ops: list[Line] = [[(op, "op"), f" {count:,}"] for op, count in info["ops"].items()]
    yield from block("ops", flowed(ops, screen.width - 12, room if everything else 2), screen)
    queues = (
        [(each["queue"], "name"), (", ".join(map(spec_text, each["components"])), "type"), _capacity(each)]
        for each in info["queues"]
    )
    yield from block("queues", at_most(table(queues), room if everything else 3, "queue list"), screen)
    if info["format"] == "function-library":
        yield from block("functions", at_most(functions, room, "funcs"), screen)
    if info["signatures"]:
        yield from _signatures(info, room, screen)
    elif info["format"] == "savedmodel":
        yield ""
        yield screen.fit([("no signature", "warning"), ": TF Serving and C programs have nothing to call by name"])
        rows = ([(each["name"], "name"), _arguments(each), (each["function"], "quiet")] for each in info["methods"])
        yield from block("functions", at_most(table(rows), room, _ALL), screen)
    if not info["signatures"] and (info["inputs"] or info["outputs"]):
        yield ""
        for label, key in (("inputs", "inputs"), ("outputs?", "outputs")):
            ports = ([(port["name"], "name"), spec_span(port)] for port in info[key][: room * 1000])
            yield from block(label, at_most(table(ports), room if everything else min(room // 2, 6), _ALL), screen)
    yield ""
    yield [(info["run"], "command")]


def _arguments(method: Document) -> Span:
    return ", ".join(f"{name}: {spec_text(spec)}" for name, spec in method["inputs"].items()), "type"


def _capacity(queue: Document) -> Span:
    return ("" if queue["capacity"] is None else f"capacity {queue['capacity']:,}"), "quiet"


def _headline(info: Document) -> Line:
    versions = info["versions"]
    facts = [
        "text" if info["text"] else "",
        f"V{info['checkpoint']['version']}" if info["format"] == "checkpoint" else "",
        size_text(info["bytes"]) if info["bytes"] else "",
        f"TensorFlow {versions['tensorflow']}" if versions["tensorflow"] else "",
        f"producer {versions['producer']}" if versions["producer"] else "",
    ]
    return [(_FORMATS[info["format"]], "title"), f"  {info['path']}", (f"  {', '.join(filter(None, facts))}", "quiet")]


def _signatures(info: Document, room: int, screen: Screen) -> Iterator[Line]:
    keys = sorted(info["signatures"], key=lambda key: key != info["signature"])
    for at, key in enumerate(keys):
        signature = info["signatures"][key]
        if at and len(signature["inputs"]) + len(signature["outputs"]) + 2 > room:
            yield ""
            yield from block("also", flowed([[(each, "title")] for each in keys[at:]], screen.width - 12, 2), screen)
            return
        yield ""
        yield screen.fit(labelled("signature", [(key, "title")]))
        wholes = info["composites"] if key == info["signature"] else []
        taken, given = (list(_port_rows(signature, side, wholes)) for side in ("inputs", "outputs"))
        lines, count = list(table([*taken, *given])), len(taken)
        inputs = at_most(lines[:count], max(room // 2, room - len(lines) + count), _ALL)
        outputs = at_most(lines[count:], max(room - len(inputs), 2), _ALL)
        yield from block("  in", inputs, screen)
        yield from block("  out", outputs, screen)
        room -= len(inputs) + len(outputs) + 2


def _port_rows(signature: Document, side: str, composites: Sequence[Document]) -> Iterator[list[Span]]:
    """A ragged or sparse tensor has a row of its own, above its parts."""
    whole_of = {part: whole for whole in composites if whole["side"] == side for part in whole["parts"]}
    begun = set()
    for name, port in signature[side].items():
        whole = whole_of.get(name)
        if whole is not None and whole["name"] not in begun:
            begun.add(whole["name"])
            yield [(whole["name"], "name"), spec_span(whole), (f"{whole['kind']}, in these parts:", "quiet")]
        yield [(name, "name") if whole is None else f"  {name}", spec_span(port), f"→ {port['tensor']}"]
