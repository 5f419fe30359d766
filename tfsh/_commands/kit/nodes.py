"""Nodes and functions as documents, for the commands that look."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tfsh._commands.kit.context import Context
from tfsh._graph import functions as fn
from tfsh._graph.attrs import declared_spec
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import CONTROL, Ref, parse_ref
from tfsh._model.model import Model
from tfsh._model.names import Names

if TYPE_CHECKING:
    from tfsh._graph import protos

Document = dict[str, Any]


def original(names: Names, path: str) -> protos.NodeDef:
    """The node at `path`, as a call if it was one."""
    return names.model.graph.nodes.get(path) or names.flat.calls.get(path) or names.flat.nodes[path]


def ref_text(names: Names, ref: Ref) -> str:
    """As it can be typed."""
    if ref.node not in names.model.graph.nodes and names.model.functions:
        ref = names.flat.unref(ref)
        ref = Ref(names.short(ref.node), ref.output)
    return ref.node if ref.output == 0 else str(ref)


def node_row(names: Names, path: str) -> Document:
    node = original(names, path)
    row = {"name": path, "op": node.op, "inputs": node.input[:], "device": node.device}
    if path not in names.model.graph.nodes:
        own = [ref for ref in map(parse_ref, node.input) if ref.output != CONTROL or not names.flat.is_helper(ref.node)]
        inputs = [ref_text(names, ref) for ref in own]
        row.update(name=names.short(path), inputs=inputs, path=path, function=names.flat.inner[path].function)
    return {**row, **names.declared(Ref(path)).document()}


def inferred(context: Context, names: Names, paths: Sequence[str]) -> list[list[Spec]]:
    """The outputs of each node, as the library infers them. `names` are for running."""
    from tfsh._runtime.session.plan import locator

    session = context.session()
    inner = [path for path in paths if names.is_inner(Ref(path))]
    locate = locator(session, names, bool(inner))
    outputs = session.outputs(
        [locate(Ref(path, CONTROL)).node if names.is_inner(Ref(path)) else path for path in paths]
    )
    calls: dict[str, list[Ref]] = {path: [] for path in inner if path in names.flat.calls}
    for ref in names.flat.outputs if calls else ():
        calls.get(ref.node, []).append(locate(ref))
    return [session.specs(calls[path]) if path in calls else specs for path, specs in zip(paths, outputs, strict=True)]


def body_rows(function: protos.FunctionDef) -> Iterator[Document]:
    for node in function.node_def:
        spec = declared_spec(node)
        spec = spec if spec.dtype and spec.dtype.enum else Spec(None, spec.shape)
        yield {"name": node.name, "op": node.op, "inputs": node.input[:], "device": node.device, **spec.document()}


def function_document(model: Model, name: str) -> Document:
    function = model.functions[name]
    signature, concrete = function.signature, model.meta.object_graph_def.concrete_functions
    captured = model.defined.get(name) or (concrete[name].bound_inputs if name in concrete else ())

    def argument(arg: protos.OpDef.ArgDef, spec: Spec) -> Document:
        return {"name": arg.name, "type": fn.arg_type_text(arg), **spec.document()}

    return {
        "name": name,
        "inputs": [argument(arg, fn.arg_spec(function, at)) for at, arg in enumerate(signature.input_arg)],
        "outputs": [argument(arg, Spec(fn.arg_dtypes(arg, {})[0])) for arg in signature.output_arg],
        "attrs": {each.name: each.type for each in signature.attr},
        "captures": min(len(captured), len(signature.input_arg)),
        "nodes": len(function.node_def),
        "gradient": model.gradients.get(name),
    }
