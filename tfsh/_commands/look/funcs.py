"""funcs: list functions."""

from __future__ import annotations

from itertools import compress

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.nodes import function_document
from tfsh._model.names import name_matches
from tfsh._views.nodes import function_line


def _funcs(context: Context, args: Args) -> Reply:
    model = context.model
    names = [name for name in sorted(model.functions) if name_matches(name, args.glob)]
    if args.eager:
        from tfsh._runtime.eager.context import Eager

        names = list(compress(names, context.workspace.part(Eager).has_functions(names)))
    functions = [function_document(model, name) for name in names]
    if not functions:
        context.note("no function matches" if model.functions else "the model has no functions")
    return Reply({"functions": functions}, lambda screen: (screen.fit(function_line(each)) for each in functions))


COMMAND = Command(
    "funcs",
    "Look",
    "List functions with their arguments",
    _funcs,
    [Argument("GLOB", "function", "a pattern, or any part of a name", "?")],
    [Option("--eager", "switch", "only those that have been added to the eager context")],
    ["funcs", "funcs signature"],
)
