"""load: open a model."""

from __future__ import annotations

from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Argument, Command, Reply, said
from tfsh._commands._options import LOAD, load_options
from tfsh._errors import counted
from tfsh._model.load import load_library
from tfsh._runtime.options import LoadOptions


def _load(context: Context, args: Args) -> Reply:
    workspace = context.workspace
    given = load_options(args, context.cwd)
    if args.model is not None:
        workspace.load(args.model, given)
    elif given.functions and given._replace(functions=()) == LoadOptions():
        for path in given.functions:
            workspace.add_library(load_library(path))
        workspace.options = load_options(args, context.cwd, workspace.options)
    else:
        workspace.load(workspace.model.source.path or None, load_options(args, context.cwd, workspace.options))
    model = workspace.model
    data = {
        "path": model.source.path,
        "format": model.source.format,
        "nodes": len(model.graph.nodes),
        "functions": len(model.functions),
    }
    facts = f"{counted(len(model.graph.nodes), 'node')}, {counted(len(model.functions), 'function')}"
    if not context.console.screen().terminal:
        return Reply(data)
    return said(data, [(f"loaded {model.source.path or 'an empty graph'}: {facts}", "quiet")])


COMMAND = Command(
    "load",
    "Session",
    "Open a model, in place of the present one",
    _load,
    [
        Argument(
            "MODEL", "path", "a file or folder; without one, the present model is read again with more options", "?"
        )
    ],
    LOAD,
    ["load cnn", "load --threads 1", "load --functions library.pbtxt"],
    """Variables, queues, partial runs and jobs of the old model end; stored values stay. `load --functions FILE` alone
    ends nothing: it adds a library beside the graph.""",
    model="none",
    lasting="yes",
)
