"""assign: set a variable of the session."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Reply
from tfsh._commands.kit.options import VALUES
from tfsh._commands.kit.words import Values
from tfsh._runtime.session.variables import session_variables


def _assign(context: Context, args: Args) -> Reply:
    variables = session_variables(context.session())
    variable = variables.find(args.variable)
    value = Values(context, args).parse(args.value, variable.spec, variable.name)
    variables.write({variable.name: value})
    return Reply({"assigned": {variable.name: value.spec.document()}})


COMMAND = Command(
    "assign",
    "Values",
    "Set a variable of the session",
    _assign,
    [Argument("VARIABLE", "variable", "as `vars` lists it"), Argument("VALUE", "value", "its new value")],
    VALUES,
    ["assign conv1/bias zeros"],
    "The model's files do not change, and `reset` brings the saved values back; on a server, `cluster restore`.",
    lasting="local",
)
