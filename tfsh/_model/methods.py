"""The tf.functions that a SavedModel's objects have, by the names that Python would call them by."""

from __future__ import annotations

from typing import NamedTuple

from tfsh._graph import functions as fn
from tfsh._graph.dtypes import Spec
from tfsh._model.model import Model

# What Keras and TensorFlow attach for their own use.
_INTERNAL = ("keras_api", "signatures", "_create_resource", "_initialize", "_destroy_resource")


class Method(NamedTuple):
    """One trace of a function. A function that was called in several ways has several."""

    name: str  # 'encoder.__call__'
    function: str
    inputs: dict[str, Spec]  # without what it captured


def saved_methods(model: Model) -> list[Method]:
    """Those of the saved object itself come first, and among an object's its __call__."""
    objects = model.meta.object_graph_def
    found: dict[str, Method] = {}
    waiting, seen = [(0, "")] if objects.nodes else [], {0}
    for number, path in waiting:
        saved = objects.nodes[number]
        for function in [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name]:
            if function in model.functions and function in objects.concrete_functions:
                found.setdefault(function, Method(path, function, _inputs(model, function)))
        for child in sorted(saved.children, key=lambda child: child.local_name != "__call__"):
            is_new = child.node_id not in seen and 0 <= child.node_id < len(objects.nodes)
            if is_new and child.local_name not in _INTERNAL:
                seen.add(child.node_id)
                waiting.append((child.node_id, f"{path}.{child.local_name}" if path else child.local_name))
    return list(found.values())


def _inputs(model: Model, name: str) -> dict[str, Spec]:
    function = model.functions[name]
    arguments = function.signature.input_arg
    own = len(arguments) - len(model.meta.object_graph_def.concrete_functions[name].bound_inputs)
    return {arg.name: fn.arg_spec(function, at) for at, arg in enumerate(arguments) if at < own}
