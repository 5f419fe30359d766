"""call: run one function."""

from __future__ import annotations

from functools import partial

from tfsh._commands._attrs import parse_attrs
from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Argument, Command, Option, Reply
from tfsh._commands._feeds import Values, split_binding
from tfsh._commands._options import TENSORS, TIMEOUT, VALUES
from tfsh._commands._results import Results
from tfsh._model.functions import find_function
from tfsh._runtime import calls


def _call(context: Context, args: Args) -> Reply:
    model, values = context.model, Values(context, args)
    signature = find_function(args.function, model.functions).signature
    given = [(name, partial(values.parse, text)) for name, text in map(split_binding, args.arguments)]
    bound = calls.bind(model, signature.name, given, parse_attrs(args.attr, signature, values))
    results = Results(context, args, bound.outputs)
    session = context.session()
    return results.reply(calls.call(session, bound, context.start_clock(args)))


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
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    ["call Affine x=[2,3] scale=10 shift=1", "call Affine 2 10 1 --attr T=float64", "call classify image=rand"],
    "Type attributes are inferred from the values. The variables that a function captured are those of the session.",
)
