"""print: show a value."""

from __future__ import annotations

from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Argument, Command, Reply
from tfsh._commands._options import TENSORS, VALUES
from tfsh._commands._results import Results, named_values


def _print(context: Context, args: Args) -> Reply:
    tensors = named_values(context, args, args.value)
    last = context.workspace.last
    reply = Results(context, args, list(tensors)).reply(tensors)
    if last and any(word.startswith("$") for word in args.value):  # looking at a part of $_ must not replace it
        context.workspace.last = last
    return reply


COMMAND = Command(
    "print",
    "Values",
    "Show a value: a stored one, a slice, a file or a literal",
    _print,
    [Argument("VALUE", "value", "what to show", "+")],
    [*VALUES, *TENSORS],
    ["print range(6)", "print $_[:3]", "print @circle.png"],
    model="none",
)
