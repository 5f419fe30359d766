"""The result of `export`: the files, the ports of a part, and what a repair changed and left."""

from __future__ import annotations

from collections.abc import Iterator

from tfsh._errors import counted, listed
from tfsh._views.amounts import size_text
from tfsh._views.check import findings_view, wrapped
from tfsh._views.terminal.layout import Document, at_most, block, labelled, spec_span
from tfsh._views.terminal.screen import Line, Screen, table

_FORMATS = {
    "graphdef": "GraphDef",
    "metagraph": "MetaGraphDef",
    "savedmodel": "SavedModel",
    "svg": "SVG",
    "model-explorer": "Model Explorer",
}
_COLUMN = 7


def export_view(result: Document, screen: Screen) -> Iterator[Line]:
    if "changes" in result:
        yield from _changes(result, screen)
    yield ["saved ", (listed(result["saved"], 2), "name"), (f"  {', '.join(_facts(result))}", "quiet")]
    inputs, outputs = result.get("inputs", []), result.get("outputs", [])
    rows = list(table([(port["name"], "name"), spec_span(port), f"→ {port['tensor']}"] for port in inputs + outputs))
    for label, lines in (("  in", rows[: len(inputs)]), ("  out", rows[len(inputs) :])):
        yield from block(label, at_most(lines, 10, "--json lists them"), screen, _COLUMN)
    if result.get("init") and result["format"] != "savedmodel":
        advice = "  fills its tables: run it first, or load with --init"
        yield labelled("  init", [(result["init"], "name"), (advice, "quiet")], _COLUMN)
    if "fixed" in result:
        count = result["conditionals"]
        outcome = f"decides {counted(count, 'conditional')}" if count else "decides no conditional"
        yield screen.fit(["  fixed ", (listed(result["fixed"], 4), "name"), (f", which {outcome}", "quiet")])
    if "renamed" in result:
        yield screen.fit(["  renamed ", listed((f"{old} → {new}" for old, new in result["renamed"].items()), 4)])
    if "check" in result:
        yield from _outcome(result, screen)


def _facts(result: Document) -> Iterator[str]:
    yield _FORMATS.get(result["format"], result["format"].replace("-", " ")) + (
        " as text" if result.get("text") else ""
    )
    for noun in ("node", "function", "variable"):
        if result.get(f"{noun}s"):
            yield counted(result[f"{noun}s"], noun)
    if result.get("frozen"):
        yield f"{counted(result['frozen'], 'variable')} frozen"
    if "boxes" in result:
        yield f"{result['boxes']:,} boxes at depth {result['depth']}"
    if "warmup" in result:
        yield counted(result["warmup"], "warm-up request")
    yield size_text(result["bytes"])


def _changes(result: Document, screen: Screen) -> Iterator[Line]:
    for change in result["changes"]:
        yield from wrapped(("mended", "good"), change["message"], screen)
        if change["nodes"]:
            yield from wrapped(("  at", "quiet"), listed(change["nodes"], 3), screen)
    if not result["changes"]:
        yield "there is nothing that --repair can mend"
    yield ""
    yield from findings_view(result["check"], len(result["check"]["signatures"]), True, screen)


def _outcome(result: Document, screen: Screen) -> Iterator[Line]:
    for each in result["compared"]:
        if each["same"]:
            near = f"within {each['max_abs']:.2g}" if each["max_abs"] else "exactly"
            text = f"{each['signature']}: the original's outputs, {near}"
        else:
            text = f"{each['signature']}: {each['reason']}"
        label = {True: ("same", "good"), False: ("differs", "bad"), None: ("untested", "warning")}[each["same"]]
        yield from wrapped(label, text, screen)
    problems, warnings = result["check"]["problems"], result["check"]["warnings"]
    left = f"{counted(len(problems), 'problem')} left" if problems else "no problems left"
    yield [(left, "bad" if problems else "good"), f", {counted(len(warnings), 'warning')}" if warnings else ""]
