"""def: make a function."""

from __future__ import annotations

import re
from functools import partial

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply, said
from tfsh._commands.kit.handles import named_value
from tfsh._commands.kit.nodes import function_document
from tfsh._commands.kit.options import SIG
from tfsh._errors import InputError
from tfsh._graph.functions import find_function
from tfsh._runtime.eager.context import Eager
from tfsh._runtime.eager.tape import Tape
from tfsh._runtime.saved import current_values
from tfsh._tasks import define
from tfsh._views.nodes import function_line


def _def(context: Context, args: Args) -> Reply:
    workspace, name = context.workspace, args.name
    model, tape = workspace.model, workspace.part(Tape)
    if args.remove:
        return _remove(context, find_function(name, model.functions).signature.name)
    if not re.fullmatch(r"(?!tfsh_)[A-Za-z]\w{0,199}", name, re.ASCII):
        raise InputError(f"{name[:60]!r} cannot name a function", "use letters, digits and _, and start with a letter")
    if name in workspace.registry().ops or (name in model.functions and name not in model.defined):
        what = "a loaded function" if name in model.functions else "an op"
        raise InputError(f"{name} is {what} already", "choose another name", code="ALREADY_EXISTS")
    read = partial(current_values, workspace, cancel=context.cancel) if args.freeze else None
    words = [*(args.inputs or ()), *(args.outputs or ())]
    recorded = {word[:1] == "$" for word in words} or {bool(tape.entries) or not model.graph.nodes}
    if len(recorded) > 1:
        raise InputError("--inputs and --outputs are either all $NAMEs, for the tape, or all tensors of the graph")
    if recorded == {True}:
        if not tape.entries:
            raise InputError("the tape is empty", "run `tape start`, and then the ops", code="FAILED_PRECONDITION")
        inputs, outputs = (
            None if each is None else {word.strip("${}"): named_value(context, word) for word in each}
            for each in (args.inputs, args.outputs)
        )
        if inputs and len({id(each) for each in inputs.values()}) < len(inputs):
            raise InputError("two of --inputs are the same value")
        last = tape.entries[-1]
        default = {tape.label(each) or key: each for key, each in zip(last.names, last.outputs, strict=True)}
        made = define.from_tape(workspace, name, inputs, default if outputs is None else outputs, read)
    else:
        from tfsh._runtime.session.plan import default_fetches

        names = context.names(args.sig, running=True)
        results = args.outputs or default_fetches(names)
        made = define.from_graph(workspace, names, name, args.inputs, results, read)
    replaced = name in model.defined
    workspace.part(Eager).remove_function(name)
    model.define(name, made.functions, made.captures)
    if recorded == {True}:
        tape.recording = False
    document = {**function_document(model, name), "replaced": replaced}
    return Reply(document, lambda screen: [screen.fit(function_line(document))])


def _remove(context: Context, name: str) -> Reply:
    model, eager = context.loaded.model, context.workspace.part(Eager)
    if name not in model.defined and not eager.has_functions([name])[0]:
        raise InputError(f"{name} was loaded, not made by `def`, and is not in the eager context")
    eager.remove_function(name)
    if name not in model.defined:
        return said({"removed": name}, f"removed {name} from the eager context")
    model.undefine(name)
    return said({"removed": name}, f"removed {name}")


COMMAND = Command(
    "def",
    "Compute",
    "Make a function from the tape, or from a slice of the graph",
    _def,
    [Argument("NAME", "function", "its name; an earlier `def` of that name is replaced")],
    [
        Option("--inputs", "tensors", "its arguments; default: the stored values or placeholders used", "X[,X...]"),
        Option("--outputs", "tensors", "its results; default: the last op's, or the model's", "Y[,Y...]"),
        Option("--freeze", "switch", "copy the model's variables in, rather than read them at each call"),
        Option("--remove", "switch", "forget the function; a loaded one only leaves the eager context"),
        SIG,
    ],
    [
        "let x=1.0; tape start; op Square $x; op AddV2 $_ 1; def f; call f [2,3]",
        "def features --inputs image --outputs conv2/Relu; call features ones",
    ],
    """$NAMEs mean the tape, and other names the graph; with neither it is the tape, unless that is empty. Defining from
    the tape stops the recording. `call` runs the function, with or without --eager, and `export` saves it.""",
    model="none",
    lasting="yes",
)
