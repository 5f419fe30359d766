"""let: store a value."""

from __future__ import annotations

import re

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Reply
from tfsh._commands.kit.handles import stored as as_stored
from tfsh._commands.kit.operands import Operands
from tfsh._commands.kit.options import VALUES
from tfsh._commands.kit.words import Values, binding
from tfsh._errors import InputError
from tfsh._graph.dtypes import Spec
from tfsh._runtime.eager.context import Eager
from tfsh._runtime.eager.handles import state_of
from tfsh._runtime.eager.tape import Tape
from tfsh._views.tensor.summary import Display, tensors_view
from tfsh._views.terminal.layout import spec_span
from tfsh._views.terminal.screen import table


def _let(context: Context, args: Args) -> Reply:
    stored, values = context.workspace.stored, Values(context, args)
    tape = context.workspace.part(Tape)
    words = ["".join(args.bindings)] if args.bindings[1:2] == ["="] and len(args.bindings) == 3 else args.bindings
    for name, text in (binding(word.removeprefix("$")) for word in words):
        if not re.fullmatch(r"[A-Za-z]\w*|_\w+", name, re.ASCII):
            raise InputError(f"{name!r} cannot name a value", "use letters, digits and _, and start with a letter")
        if text and tape.recording and not as_stored(context, text):
            stored[name] = Operands(context, values).given(name, text).make(Spec(), name)
            tape.keep(stored[name])
        elif text:
            stored[name] = (as_stored(context, text) or values.parse(text, name=name)).detached()
        else:
            stored.pop(name, None)
    context.workspace.part(Eager).tidy()
    everything = dict(stored)
    states = {name: state for name, tensor in everything.items() if (state := state_of(tensor))}
    specs = {name: tensor.spec.document() for name, tensor in everything.items()}
    data = {
        "stored": {name: {**spec, "state": states[name]} if name in states else spec for name, spec in specs.items()}
    }
    if words:
        return Reply(data)
    uneven = {name for name, spec in specs.items() if spec["shape"] is None and name not in states}
    ready = {name: tensor for name, tensor in everything.items() if name not in states and name not in uneven}
    others = [
        [(name, "name"), spec_span(specs[name]), (states.get(name, "in parts"), "quiet")]
        for name in everything
        if name not in ready
    ]
    return Reply(
        data, lambda screen: [*(tensors_view(ready, screen, Display(brief=True)) if ready else ()), *table(others)]
    )


COMMAND = Command(
    "let",
    "Values",
    "Store a value, for use as $NAME",
    _let,
    [
        Argument(
            "NAME=VALUE",
            "binding",
            "NAME= alone forgets it; with no argument, the values are listed",
            "*",
            key="bindings",
        )
    ],
    VALUES,
    ["let x=[[1, 2], [3, 4]]", "let first=$x[0]", "let"],
    "$_ is the last result, and each result of the last command is also $NAME. Values outlive `load` and `reset`.",
    model="none",
    lasting="yes",
)
