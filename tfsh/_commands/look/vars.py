"""vars: list variables."""

from __future__ import annotations

from typing import Any

from tfsh._analysis.overview import element_count
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._graph.dtypes import Spec
from tfsh._model.names import name_matches
from tfsh._model.state import checkpoint_keys, variables
from tfsh._urls import with_urls
from tfsh._views.vars import variables_view


def _vars(context: Context, args: Args) -> Reply:
    model = context.model
    checkpoint, keys = model.checkpoint, checkpoint_keys(model)

    def row(name: str, spec: Spec, key: str | None, in_graph: bool | None) -> dict[str, Any]:
        return {"name": name, **spec.document(), "size": element_count(spec), "key": key, "in_graph": in_graph}

    rows = [row(name, variable.spec, keys.get(name), True) for name, variable in variables(model).items()]
    if checkpoint is not None:
        used, alone = set(keys.values()), model.source.format == "checkpoint"
        others = {name: key for name, key in checkpoint.names.items() if key not in used}
        rows += [row(name, checkpoint.entries[key].spec, key, None if alone else False) for name, key in others.items()]
    rows = [each for each in rows if name_matches(each["name"], args.glob)]
    if args.values:
        from tfsh._runtime.saved import current_values, saved_values

        live = current_values(context.workspace, [each["name"] for each in rows if each["in_graph"]], context.cancel)
        saved = [each for each in rows if not each["in_graph"] and each["dtype"] != "variant"]
        for each, value in zip(saved, saved_values(context.workspace, [each["key"] for each in saved]), strict=True):
            each["value"] = value
        for each in rows:
            each.update({"value": live[each["name"]]} if each["in_graph"] and each["name"] in live else {})
    data = {"variables": rows, "checkpoint": checkpoint and with_urls(checkpoint.prefix)}
    return Reply(data, lambda screen: variables_view({**data, "values": args.values}, screen))


COMMAND = Command(
    "vars",
    "Look",
    "List the variables of the graph and of its checkpoint",
    _vars,
    [Argument("GLOB", "variable", "a pattern, or any part of a name", "?")],
    [Option("--values", "switch", "read them, and summarise each")],
    ["vars", "vars kernel --values"],
    "Entries of the checkpoint appear under the graph's names for them, beside their keys. `show` gives a value.",
)
