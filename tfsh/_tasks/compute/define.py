"""Add a function to the model, built from the tape or from a subgraph, or remove one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypedDict

from tfsh._errors import InputError
from tfsh._graph.functions import find_function
from tfsh._model.resolve.defaults import default_fetches
from tfsh._runtime.client import Client
from tfsh._runtime.eager.context import EagerExecutor
from tfsh._runtime.eager.tape import EagerTape
from tfsh._runtime.weights import read_weights
from tfsh._tasks.compute import function_def
from tfsh._tasks.compute.stored import bare_name, require_stored
from tfsh._tasks.compute.tape import require_recording
from tfsh._tasks.look.functions import FunctionDocument, function_document


class DefineDocument(FunctionDocument):
    """The function that `def` made, and whether it replaced an earlier one of that name."""

    replaced: bool


class RemovedFunctionDocument(TypedDict):
    """The name of the function that was removed."""

    removed: str


class FunctionRemoval(NamedTuple):
    """The result of removing a function, and whether it was removed only from the eager context."""

    document: RemovedFunctionDocument
    only_eager: bool  # a loaded function stays in the model


def define(
    client: Client,
    name: str,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    freeze: bool = False,
    sig: str | None = None,
) -> DefineDocument:
    """Add the function `name` to the model, with the given inputs and outputs.

    If those are $NAMEs it is built from the tape, and otherwise from the graph. With neither given, the tape is used
    unless it is empty. With `freeze`, captured variables become constants.
    """
    model = client.loaded.model
    tape = client.workspace.extension(EagerTape)
    _check_name(client, name)
    read_variables = partial(read_weights, client) if freeze else None
    are_stored = {word.startswith("$") for word in [*(inputs or ()), *(outputs or ())]}
    if len(are_stored) > 1:
        raise InputError("--inputs and --outputs are either all $NAMEs, for the tape, or all tensors of the graph")
    uses_tape = are_stored.pop() if are_stored else bool(tape.record.entries) or not model.graph.nodes
    if uses_tape:
        built = _from_tape(client, name, inputs, outputs, read_variables)
    else:
        names = client.names(sig, running=True)
        built = function_def.from_graph(client, names, name, inputs, outputs or default_fetches(names), read_variables)
    replaced = name in model.defined_functions
    client.workspace.extension(EagerExecutor).remove_function(name)
    model.define(name, built.functions, built.captures)
    client.loaded.forget_names()
    if uses_tape:
        tape.switch(recording=False)
    return {**function_document(model, name), "replaced": replaced}


def _check_name(client: Client, name: str) -> None:
    model = client.loaded.model
    if not re.fullmatch(r"(?!tfsh_)[A-Za-z]\w{0,199}", name, re.ASCII):
        raise InputError(
            f"{name[:60]!r} is not a valid function name", "use letters, digits and _, and start with a letter"
        )
    if name in client.workspace.registry().ops or (name in model.functions and name not in model.defined_functions):
        what = "a loaded function" if name in model.functions else "an op"
        raise InputError(f"{name} is {what} already", "choose another name", code="ALREADY_EXISTS")


def _from_tape(
    client: Client,
    name: str,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    read_variables: function_def.VariableReader | None,
) -> function_def.BuiltFunction:
    """Look up the stored values named as inputs and outputs, and build the function from the tape.

    The default outputs are those of the last recorded op.
    """
    record = require_recording(client)
    arguments = None
    if inputs is not None:
        arguments = {bare_name(word): require_stored(client, word) for word in inputs}
        if len({id(each) for each in arguments.values()}) < len(arguments):
            raise InputError("two of --inputs are the same value")
    if outputs is not None:
        results = {bare_name(word): require_stored(client, word) for word in outputs}
    else:
        last = record.entries[-1]
        results = {}
        for key, each in zip(last.names, last.outputs, strict=True):
            results[record.label(each, client.workspace.stored) or key] = each
    return function_def.from_tape(client, record, name, arguments, results, read_variables)


def remove_function(client: Client, name: str) -> FunctionRemoval:
    """Remove a function that `define` added. A function that was loaded is removed only from the eager context."""
    model, eager = client.loaded.model, client.workspace.extension(EagerExecutor)
    name = find_function(name, model.functions).signature.name
    defined = name in model.defined_functions
    if not defined and not eager.has_functions([name])[0]:
        raise InputError(f"{name} was loaded, not made by `def`, and is not in the eager context")
    eager.remove_function(name)
    if defined:
        model.undefine(name)
        client.loaded.forget_names()
    return FunctionRemoval({"removed": name}, only_eager=not defined)
