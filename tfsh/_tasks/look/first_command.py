"""Suggest a first command to try on a model."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfsh._errors import TooManyCalls
from tfsh._graph import dtypes
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import CONTROL, MUST_BE_FED, Graph, TensorRef
from tfsh._model import state
from tfsh._model.methods import saved_methods
from tfsh._model.model import Model
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import declared_feed
from tfsh._model.samples import example_run_args
from tfsh._model.token_inputs import neutral_generator

_DEQUEUES = ("QueueDequeue", "QueueDequeueV2")
_ENQUEUES = ("QueueEnqueue", "QueueEnqueueV2")
# These wait for a pipeline that someone else drives, or read files on the author's machine.
_READS_OUTSIDE = re.compile("IteratorGetNext|QueueDequeue(Many|UpTo)|ReaderRead|Unstage|MapUnstage")


def takes_elements(op: str) -> bool:
    """Return whether an op takes the next element of a queue or a data set, for which it may wait for ever."""
    return op in _DEQUEUES or _READS_OUTSIDE.match(op) is not None


def suggest_command(names: NameResolver) -> tuple[list[str], list[str]]:
    """Suggest a command that is likely to work.

    Return its words, without the model's path, and the load options that it needs.
    """
    try:
        return _suggest_command(names)
    except TooManyCalls:  # too many to inline, so a run would not finish either
        return ["funcs"], []


def _suggest_command(names: NameResolver) -> tuple[list[str], list[str]]:
    model = names.model
    if model.source.format == "checkpoint":
        return ["vars"], []
    if model.signatures:
        return _run_signature(names), _needed_options(model)
    if methods := saved_methods(model):
        return _call_command(model, methods[0].function, methods[0].inputs), _needed_options(model)
    if model.functions and not model.graph.nodes:
        name, function = next(iter(model.functions.items()))
        arguments = function.signature.input_arg
        return _call_command(model, name, {arg.name: fn.arg_spec(function, at) for at, arg in enumerate(arguments)}), []
    if names.outputs:
        output = next(iter(names.outputs))  # the likeliest
        if words := _run_output(names, output) or _run_on_fed_batch(names, output):
            return words, _needed_options(model)
    return ["vars" if names.outputs and state.variables(model) else "ls"], []


def _run_signature(names: NameResolver) -> list[str]:
    """Return a `run` command for the chosen signature, or else for the model's first."""
    model = names.model
    signature = names.signature or next(iter(model.signatures.values()))
    if names.signature is None:
        names = NameResolver(model, signature)
    words = ["run"]
    is_function = signature.call is not None  # --sig named a function, which is never the default
    if is_function or signature != model.signature():
        words += [f"--sig={signature.key}"] if signature.key[:1] == "-" else ["--sig", signature.key]
    inputs = signature.distinct_inputs  # where two keys name one tensor, only one of them may be fed
    specs = {key: declared_feed(names, key) for key, port in inputs.items() if not names.is_inner(port.ref)}
    return words + example_run_args(names, specs)


def _run_output(names: NameResolver, output: str) -> list[str] | None:
    """Return a `run` command for one output, with the enqueue ops that it needs, or None if it would block for ever."""
    graph = names.model.graph
    op_types = set(graph.ops.values())
    targets: list[str] = []
    needed = list(names.inputs)
    # With one input and no queue, that input is all there is to feed, and a large graph need not be walked.
    if len(needed) > 1 or any(map(takes_elements, op_types)):
        needed = graph.needed([TensorRef(output)])
        for name in needed:  # it grows by what the enqueues need
            if _READS_OUTSIDE.match(graph.ops[name]):
                return None
            if graph.ops[name] in _DEQUEUES:
                enqueue = _enqueue_op(graph, name)
                if enqueue is None or enqueue in targets:
                    return None
                targets.append(enqueue)
                known = set(needed)
                needed += [each for each in graph.needed([TensorRef(enqueue, CONTROL)]) if each not in known]
    specs = {name: names.model.declared_spec(TensorRef(name)) for name in needed if graph.ops[name] in MUST_BE_FED}
    return ["run", output, *(f"^{name}" for name in targets), *example_run_args(names, specs)]


def _run_on_fed_batch(names: NameResolver, output: str) -> list[str] | None:
    """Return a `run` command that feeds what a queue or a data set would give, or None if that is not simple."""
    graph = names.model.graph
    batches = {}
    for name, op in graph.ops.items():
        if takes_elements(op):
            node = graph.nodes[name]
            types = attr(node, "component_types").list.type or attr(node, "output_types").list.type
            for index, enum in enumerate(types):
                ref = TensorRef(name, index)
                batches[ref] = TensorSpec(dtypes.from_enum(enum), names.model.declared_spec(ref).shape)
    needed = graph.needed([TensorRef(output)], fed=batches)
    if any(takes_elements(graph.ops[name]) for name in needed):
        return None
    used = [ref for name in needed for ref in graph.inputs(name) if ref in batches]
    specs = {names.label(ref): batches[ref] for ref in used}
    specs.update(
        (name, names.model.declared_spec(TensorRef(name))) for name in needed if graph.ops[name] in MUST_BE_FED
    )
    words = example_run_args(names, specs)
    lacks_a_feed = "--generate" in words  # that option fills in placeholders, but never a dequeue op
    return None if lacks_a_feed or not used else ["run", output, *words]


def _enqueue_op(graph: Graph, dequeue: str) -> str | None:
    """Return an op that puts one element into the queue that `dequeue` takes from."""
    inputs = graph.inputs(dequeue)
    queue_users = graph.consumers.get(inputs[0].node, ()) if inputs else ()
    return next((user for user in queue_users if graph.ops[user] in _ENQUEUES), None)


def _call_command(model: Model, function: str, inputs: Mapping[str, TensorSpec]) -> list[str]:
    short = fn.short_name(function)
    is_unique = sum(fn.short_name(each) == short for each in model.functions) == 1
    return [
        "call",
        short if is_unique else function,
        *(f"{name}={_sample_argument(name, spec)}" for name, spec in inputs.items()),
    ]


def _sample_argument(name: str, spec: TensorSpec) -> str:
    """Return a sample value for a function's argument, as the user would type it."""
    kind = spec.dtype.kind if spec.dtype else "float"
    if spec.shape:
        return neutral_generator(name, spec) or ("rand" if kind == "float" else "zeros")
    return {"string": "text", "bool": "false"}.get(kind, "1")


def _needed_options(model: Model) -> list[str]:
    """Return the load options without which the model is unlikely to run."""
    options = []
    if model.source.format != "savedmodel":
        unset = set(state.variables(model)) if model.checkpoint is None else set()
        if unset and (nearby := state.nearby_checkpoint(model)):
            options.append(nearby.option)
            unset -= nearby.variables
        options += ["--init"] if unset or state.table_initialisers(model) else []
    elif state.main_op(model) is None and state.table_initialisers(model):
        options.append("--init")
    if any("GPU" in node.device.upper() for node in model.graph.nodes.values()):
        options.append("--soft-placement")
    return options
