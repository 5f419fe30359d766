"""One thing in full: a node with its value, a function, an op, or an entry of a checkpoint."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from tfsh._errors import InputError, TensorFlowError, counted, unknown
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, attr_document
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import CONTROL, VARIABLES, Ref, parse_ref
from tfsh._model.documents import SpecDocument, spec_document
from tfsh._model.names import Names
from tfsh._runtime.client import Client
from tfsh._tasks.look.functions import FunctionInFull, function_in_full
from tfsh._tasks.look.nodes import inferred, node_row, original, ref_text
from tfsh._tasks.look.ops import OpDocument, op_document

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


class InputDocument(SpecDocument):
    name: str


class OutputDocument(SpecDocument):
    index: int


class _Extras(TypedDict, total=False):
    path: str
    function: str
    value: Tensor  # of a constant or a variable


class NodeDocument(SpecDocument, _Extras):
    name: str
    op: str
    device: str
    key: str | None  # how a signature's key led here
    inputs: list[InputDocument]
    outputs: list[OutputDocument]
    attrs: dict[str, Any]
    consumers: list[str]


class EntryDocument(TypedDict):
    name: str
    key: str
    value: Tensor


class Shown(NamedTuple):
    kind: Literal["node", "function", "op", "entry"]
    document: NodeDocument | FunctionInFull | OpDocument | EntryDocument
    values: dict[str, Tensor]  # those in the document, under the names to show them by


def show(
    client: Client, name: str, *, op: bool = False, shapes: bool = False, all: bool = False, sig: str | None = None
) -> Shown:
    """Whatever `name` means in the model, or else the op of that name. `all` adds a node's internal attributes."""
    model = client.loaded.model
    if op or not (model.source.file or model.functions or model.extra):
        return _op(client, name)
    try:
        return _in_model(client, name, shapes, all, sig)
    except InputError as error:
        if error.code != "NOT_FOUND" or not re.fullmatch(r"_?[A-Z][\w>]*", name):
            raise
        with suppress(TensorFlowError, InputError):
            return _op(client, name)
        raise


def _op(client: Client, name: str) -> Shown:
    registry = client.workspace.registry()
    if name not in registry.ops:
        error = unknown("op", name, registry.ops, "`ops` lists them")
        if not client.loaded.model.source.file and not name[:1].isupper():
            error.hint = f"{error.hint}\nno model is loaded, so there are no nodes to show"
        raise error
    return Shown("op", op_document(registry, name), {})


def _entry(client: Client, name: str) -> Shown:
    from tfsh._runtime.saved import saved_values

    checkpoint = client.model.checkpoint
    assert checkpoint is not None
    key = checkpoint.names.get(name, name)
    if key not in checkpoint.entries:
        raise unknown("variable", name, checkpoint.names, "`vars` lists them")
    (value,) = saved_values(client.workspace, [key])
    return Shown("entry", EntryDocument(name=name, key=key, value=value), {name: value})


def _in_model(client: Client, name: str, shapes: bool, everything: bool, sig: str | None) -> Shown:
    model = client.model
    if model.checkpoint is not None and model.source.format == "checkpoint":
        return _entry(client, name)
    if name in model.functions and name not in model.graph.nodes:
        return Shown("function", function_in_full(model, name), {})
    names = client.names(sig, running=shapes).reaching([name])
    try:
        ref = names.tensor(name)
    except InputError:
        if not any(fn.short_name(each) == name for each in model.functions):
            raise
        return Shown("function", function_in_full(model, fn.find_function(name, model.functions).signature.name), {})
    document = _node(client, names, name, ref, shapes, everything)
    if name == document["op"]:
        client.note(f"this is the node named {name}; `show {name} --op` shows the op")
    values = {}
    if (value := stored_value(client, names, ref.node)) is not None:
        document["value"] = values[name] = value
    return Shown("node", document, values)


def _node(client: Client, names: Names, name: str, ref: Ref, shapes: bool, everything: bool) -> NodeDocument:
    path = ref.node
    node, graph, row = original(names, path), names.graph_for([ref]), node_row(names, path)
    inputs = [parse_ref(text) for text in node.input]
    known = [each for each in inputs if each.output != CONTROL and each.node in graph.nodes]
    if shapes:
        outputs, *sources = inferred(client, names, [path, *(each.node for each in known)])
        pairs = zip(known, sources, strict=True)
        specs = {each: found[each.output] for each, found in pairs if each.output < len(found)}
        if ref.output >= max(len(outputs), 1):
            raise InputError(f"{name}: the node has {counted(len(outputs), 'output')}", code="OUT_OF_RANGE")
    else:
        count = max(len(attr(node, "Tout").list.type), len(attr(node, "_output_shapes").list.shape), 1)
        outputs = [names.declared(Ref(path, at)) for at in range(count)]
        specs = {each: names.declared(each) for each in known}
    if (port := names.keyed(name)) and port.ref.output < len(outputs) and outputs[port.ref.output].shape is None:
        outputs[port.ref.output] = port.spec
    document: NodeDocument = {
        "name": row["name"],
        "op": node.op,
        "device": node.device,
        "dtype": row["dtype"],
        "shape": row["shape"],
        "key": f"{name} → {ref}" if port else None,
        "inputs": [{"name": ref_text(names, each), **spec_document(specs.get(each, Spec()))} for each in inputs],
        "outputs": [{"index": at, **spec_document(spec)} for at, spec in enumerate(outputs)],
        "attrs": {key: attr_document(node.attr[key]) for key in sorted(node.attr) if everything or key[:1] != "_"},
        "consumers": [ref_text(names, Ref(user)) for user in dict.fromkeys(graph.consumers.get(path, ()))],
    }
    if "path" in row:
        document["path"], document["function"] = row["path"], row["function"]
    return document


def stored_value(client: Client, names: Names, path: str) -> Tensor | None:
    """The value of a constant or a variable, which takes no run."""
    model, op = names.model, original(names, path).op
    if op == "Const":
        from tfsh._values.files.proto import from_proto

        whole = Names(model.whole, names.signature).reaching([path]) if model.source.slim else names
        try:
            return from_proto(attr(original(whole, path), "value").tensor)
        except InputError as error:
            client.note(f"the value cannot be shown: {error.message}")
    elif op in VARIABLES and path in model.graph.nodes:
        from tfsh._runtime.saved import current_values

        try:
            return current_values(client.workspace, [path], client.cancel).get(path)
        except TensorFlowError as error:  # looking works without the library
            client.note(f"the value cannot be shown: {error.message}")
    return None
