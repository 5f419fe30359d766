"""op: run one op eagerly."""

from __future__ import annotations

import re

from tfsh._commands.kit.attrs import parse_attrs
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.operands import PLACEMENT, Operands, devices_of, perform
from tfsh._commands.kit.options import TENSORS, TIMEOUT, VALUES
from tfsh._commands.kit.words import Values, split_binding
from tfsh._errors import InputError, StatusError, unknown
from tfsh._runtime import binding


def _op(context: Context, args: Args) -> Reply:
    workspace, values = context.workspace, Values(context, args)
    workspace.worker()  # with its plugins
    ops = workspace.registry().ops
    if args.type not in ops:
        if args.type in workspace.model.functions:
            raise InputError(f"{args.type} is a function, not an op", f"call {args.type} ... --eager", code="NOT_FOUND")
        raise unknown("op", args.type, ops, "`ops` lists them")
    definition = ops[args.type]
    attributes = {each.name for each in definition.attr} - {arg.name for arg in definition.input_arg}
    settings = [word for word in args.values if split_binding(word)[0] in attributes]
    words = [split_binding(word) for word in args.values if word not in settings]
    try:
        attrs = parse_attrs([*settings, *args.attr], definition, values, workspace.model.functions)
    except InputError as error:
        raise binding.with_usage(error, definition) from None
    devices, operations = devices_of(context, args), []
    for part, device in enumerate(devices):
        operands = Operands(context, values, part, len(devices))
        given = [operands.given(name, text) for name, text in words]
        operations.append(binding.bind(definition, given, attrs)._replace(device=device))
    try:
        return perform(context, args, operations)
    except StatusError as error:
        if error.code in ("INVALID_ARGUMENT", "NOT_FOUND") and not (error.hint or "").startswith("devices"):
            hint = re.sub(r"^in node .*", "", error.hint or "")
            error.hint = f"it is {binding.usage(definition)}\n{hint}".strip()
        raise


COMMAND = Command(
    "op",
    "Compute",
    "Run any registered op on values, without a graph",
    _op,
    [
        Argument("TYPE", "op", "the op; `ops` lists them"),
        Argument("VALUE", "binding", "an input, in order or as NAME=VALUE; a list repeats its name", "*", key="values"),
    ],
    [
        Option("--attr", "attr", "set an attribute; may be repeated", "KEY=VALUE", repeat=True),
        *PLACEMENT,
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    [
        "op MatMul [[1.0,2.0]] [[3.0,4.0]] --attr transpose_b=true",
        "op ConcatV2 [1,2] [3] [4,5] 0",
        "op Mul parts(2, 3) 10 --cpus 2 --device CPU:0,CPU:1",
        "op VarHandleOp dtype=float32 shape=[2]; let v=$_; op AssignVariableOp $v [1,2]; op ReadVariableOp $v",
    ],
    """Type and length attributes are inferred from the inputs, and KEY=VALUE sets an attribute like --attr. Results
    stay in the library as handles, so `let` can keep a variable, a table or a dataset for later ops. With several
    devices, parts(A, B) gives each its own input.""",
    model="none",
)
