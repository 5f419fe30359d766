"""load: open a model."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Reply, said
from tfsh._commands.kit.options import LOAD, load_options
from tfsh._errors import counted
from tfsh._model.options import LoadOptions
from tfsh._model.reader import load_library


def _add(context: Context, given: LoadOptions) -> None:
    """Plugins and functions go beside the model, which keeps its session."""
    workspace = context.workspace
    if given.plugins:
        from tfsh._library.plugins.load import require_plugins

        require_plugins(workspace, given.plugins, context.cancel)
    with workspace.local_paths(given.functions, context.cancel) as disk:
        for path in given.functions:
            workspace.add_library(load_library(path, disk))
    functions = tuple(dict.fromkeys([*workspace.options.functions, *given.functions]))
    workspace.loaded.options = workspace.options._replace(functions=functions)


def _load(context: Context, args: Args) -> Reply:
    workspace = context.workspace
    given = load_options(args, context.cwd)
    with context.progress("loading"):
        if args.model is not None:
            context.load(args.model, given)
        elif (given.functions or given.plugins) and given._replace(functions=(), plugins=()) == LoadOptions():
            _add(context, given)
        else:
            options = load_options(args, context.cwd, workspace.options)
            context.load(context.loaded.model.source.path or None, options)
        model = context.loaded.model
        nodes = len(model.graph.nodes)
    data = {
        "path": model.source.path,
        "format": model.source.format,
        "nodes": nodes,
        "functions": len(model.functions),
    }
    facts = f"{counted(nodes, 'node')}, {counted(len(model.functions), 'function')}"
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
            "MODEL",
            "path",
            "a file, folder or URL; without one, the present model is read again with more options",
            "?",
        )
    ],
    LOAD,
    ["load cnn", "load --threads 1", "load --functions library.pbtxt"],
    """Variables, queues, partial runs and jobs of the old model end; stored values and plugins stay. With only
    --functions or --plugin, nothing ends: they are added beside the graph.""",
    model="none",
    lasting="yes",
)
