"""Where a NaN or an infinity comes from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfsh._errors import counted, listed
from tfsh._graph.iterations import at_iteration
from tfsh._text import quoted
from tfsh._values.blocks import index_text
from tfsh._values.tensor import Tensor
from tfsh._views.tensor.summary import Display, tensors_view
from tfsh._views.terminal.layout import Document, block, flowed
from tfsh._views.terminal.screen import Line, Screen, Span

_LABEL = 12
_FIGURES = 60  # cells for a shape, a range and a count
_VERBS = {"op": "first appears in", "loop": "first appears in the loop", "constant": "comes from the constant"}
_REASONS = {"closed": "cannot be opened", "left out": "left out"}


def _what(origin: Document) -> str:
    return " and ".join(word for word, key in (("NaN", "nan"), ("+Inf", "pos_inf"), ("-Inf", "neg_inf")) if origin[key])


def _named(item: Document) -> list[Span]:
    if item.get("kind") == "loop":
        return [(item["loop"]["name"], "name")]
    name: Span = at_iteration(item["name"], item["iteration"]), "name"
    return [name, "  ", (item["op"], "op")] if item.get("kind", "op") == "op" else [name]


def _number(value: object) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_number, value))})"
    return f"{value:.7g}" if isinstance(value, float) else str(value).replace("Infinity", "Inf")


def _origins(label: str, origins: list[Document], screen: Screen) -> Iterator[Line]:
    items: list[Line] = [[_named(each)[0], (f" ({_what(each)})", "quiet")] for each in origins]
    return block(f"  {label}", flowed(items, screen.width - _LABEL, 2), screen)


def _summaries(tensors: Mapping[str, Tensor], screen: Screen) -> list[list[Line]]:
    """A line for each, or two where the names would crowd out the figures."""
    brief = Display(brief=True)
    lines = list(tensors_view(tensors, screen, brief))
    is_table = len(lines) > len(tensors)
    if not is_table and (not screen.terminal or max(map(len, tensors)) + _FIGURES <= screen.width):
        return [[line] for line in lines]
    return [[[(name, "name")], *tensors_view({"": tensor}, screen, brief)] for name, tensor in tensors.items()]


def nan_view(found: Document, tensors: Mapping[str, Tensor], screen: Screen) -> Iterator[Line]:
    if found["found"]:
        yield from _culprit(found, tensors, screen)
    else:
        verdict = "no NaN" if found["nan_only"] else "no NaN or Inf"
        extent = f" to blame among {counted(found['checked'], 'tensor')}"
        extent += f" in {counted(found['rows'], 'row')}" if "rows" in found else ""
        if found["complete"]:
            yield [(verdict, "good"), (extent, "quiet")]
        else:
            yield [verdict + extent, ", but ", ("the search was not complete", "bad")]
    yield from _origins("also", found["others"], screen)
    yield from _origins("harmless", found["harmless"], screen)
    unseen: list[Line] = [
        [(each["name"], "name"), (f" ({each['op']}, {_REASONS[each['reason']]})", "quiet")]
        for each in found["not_inspected"]
    ]
    yield from block("  not seen", flowed(unseen, screen.width - _LABEL, 3), screen)


def _culprit(found: Document, tensors: Mapping[str, Tensor], screen: Screen) -> Iterator[Line]:
    if "batch" in found:
        first, last = found["batch"]
        yield [(f"rows {first} to {last}", "bad"), f" together, from {found['place']}"]
    elif "row" in found:
        yield [(f"row {found['row']}", "bad"), f"  {found['place']}"]
    verb = _VERBS.get(found["kind"], f"is already in the {found['kind']}")
    yield screen.fit([(_what(found), "bad"), f" {verb} ", *_named(found)])
    if found["tensor"].removesuffix(":0") != found["name"] and found["kind"] != "feed":
        yield from block("  path", [found["tensor"]], screen._replace(terminal=False))
    if found["iteration"]:
        iteration = ",".join(map(str, found["iteration"]))
        yield from block("  loop", [[(found["loop"]["name"], "name"), f", iteration {iteration}"]], screen)
    yield from block("  writes", [found["variable"]] if "variable" in found else [], screen)
    if found["index"] is not None:
        result: list[Span] = [(_number(found["value"]), "bad")]
        if found["inputs"] and all("value" in each for each in found["inputs"]):
            result.insert(0, f"{found['op']}({', '.join(_number(each['value']) for each in found['inputs'])}) = ")
        at = f"{index_text(tuple(found['index']))}  " if found["index"] else ""
        yield from block("  at", [[at, *result]], screen)
    output, *inputs = _summaries(tensors, screen._replace(width=screen.width - _LABEL)) if tensors else [["not kept"]]
    yield from block("  inputs", [line for lines in inputs for line in lines], screen)
    yield from block("  output" if found["kind"] in ("op", "loop") else "  value", output, screen)
    if body := found["kind"] == "loop" and found["loop"]["body"]:
        yield from block("  body", [[body, (f"  (`show {quoted(body)}` lists it)", "quiet")]], screen)
    if found["becomes_nan"]:
        yield from block("  NaN from", [_named(found["becomes_nan"])], screen)
    reach = listed(found["outputs"]) or "a variable, or a choice such as ArgMax"
    yield from block("  reaches", [reach if found["reaches_output"] else "no output"], screen)
