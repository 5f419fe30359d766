"""call: run one function."""

from __future__ import annotations

from tfsh._commands.kit.attrs import parse_attrs
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.operands import PLACEMENT, Operands, devices_of, perform
from tfsh._commands.kit.options import TENSORS, TIMEOUT, VALUES
from tfsh._commands.kit.results import Results
from tfsh._commands.kit.words import Values, split_binding
from tfsh._errors import InputError
from tfsh._graph.functions import find_function
from tfsh._graph.graph import Ref
from tfsh._runtime.eager.context import Eager, Operation
from tfsh._runtime.eager.tape import Tape
from tfsh._runtime.session import call as calls
from tfsh._values.tensor import Tensor


def _call(context: Context, args: Args) -> Reply:
    model, values = context.model, Values(context, args)
    signature = find_function(args.function, model.functions).signature
    attrs = parse_attrs(args.attr, signature, values, model.functions)
    devices, parts = devices_of(context, args), []
    for part in range(len(devices)):
        operands = Operands(context, values, part, len(devices))
        given = [(name, operands.given(name, text).make) for name, text in map(split_binding, args.arguments)]
        parts.append(calls.bind(model, signature.name, given, attrs))
    bound = parts[0]
    handles = any(isinstance(each, Tensor) and each.dtype.kind == "opaque" for each in bound.arguments)
    if args.eager or args.device or args.async_ or handles or context.workspace.part(Tape).recording:
        return _eagerly(context, args, parts, devices)
    results = Results(context, args, bound.outputs)
    session = context.session()
    return results.reply(calls.call(session, bound, context.start_clock(args.timeout)))


def _eagerly(context: Context, args: Args, parts: list[calls.Bound], devices: list[str]) -> Reply:
    """What the function captured is copied from the session, and back if it may have changed."""
    workspace, function = context.workspace, parts[0].function
    captures = [each for each in parts[0].arguments if isinstance(each, Ref)]
    copies: dict[Ref, Tensor] = {}
    afterwards = None
    if captures:
        from tfsh._graph.effects import Effects
        from tfsh._runtime.eager.mirror import Mirror

        writes = Effects(workspace.model.functions, workspace.registry().ops.get).writes(function.node_def)
        if writes and args.async_:
            raise InputError(
                f"{args.function} changes the model's state, so it cannot be queued", "end the line with &"
            )
        mirror = Mirror(context.session(), workspace.part(Eager), captures, context.cancel)
        copies, afterwards = mirror.copies, mirror.write_back if writes else None
    operations = []
    for bound, device in zip(parts, devices, strict=True):
        inputs = [copies[each] if isinstance(each, Ref) else each for each in bound.arguments]
        operations.append(Operation(function.signature, bound.attrs, inputs, device, captures))
    return perform(context, args, operations, afterwards)


COMMAND = Command(
    "call",
    "Run",
    "Call a function of the model or of a library",
    _call,
    [
        Argument("FUNCTION", "function", "its name; a tf.function's may go without __inference_ and the number"),
        Argument(
            "ARG=VALUE", "binding", "an argument, by name or in order; a list repeats its name", "*", key="arguments"
        ),
    ],
    [
        Option("--attr", "attr", "set an attribute; may be repeated", "KEY=VALUE", repeat=True),
        Option("--eager", "switch", "run it in the eager context, and keep its results as handles"),
        *PLACEMENT,
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    ["call Affine x=[2,3] scale=10 shift=1", "call Affine 2 10 1 --attr T=float64 --eager", "call classify image=rand"],
    """Type attributes are inferred from the values. The variables that a function captured are those of the session.
    --device, --async, a handle as an argument and a running tape all imply --eager.""",
)
