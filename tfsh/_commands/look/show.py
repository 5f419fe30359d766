"""show: one thing in full."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.nodes import Document, body_rows, function_document, inferred, node_row, original, ref_text
from tfsh._commands.kit.options import DISPLAY, SIG
from tfsh._errors import InputError, TensorFlowError, counted, unknown
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, attr_document
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import CONTROL, VARIABLES, Ref, parse_ref
from tfsh._model.model import Model
from tfsh._model.names import Names
from tfsh._views.nodes import function_view, node_view
from tfsh._views.terminal.screen import Line, Screen

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def _show(context: Context, args: Args) -> Reply:
    name, model = args.name, context.loaded.model
    if name[:1] == "$":
        from tfsh._commands.kit.handles import show_value

        return show_value(context, args)
    if args.op or not (model.source.file or model.functions or model.extra):
        return _op(context, name)
    try:
        return _in_model(context, args)
    except InputError as error:
        if error.code != "NOT_FOUND" or not re.fullmatch(r"_?[A-Z][\w>]*", name):
            raise
        with suppress(TensorFlowError, InputError):
            return _op(context, name)
        raise


def _op(context: Context, name: str) -> Reply:
    from tfsh._commands.kit.op_documents import op_document
    from tfsh._views.ops import op_view

    registry = context.workspace.registry()
    if name not in registry.ops:
        error = unknown("op", name, registry.ops, "`ops` lists them")
        if not context.loaded.model.source.file and not name[:1].isupper():
            error.hint = f"{error.hint}\nno model is loaded, so there are no nodes to show"
        raise error
    document = op_document(registry, name)
    return Reply(document, lambda screen: op_view(document, screen))


def _in_model(context: Context, args: Args) -> Reply:
    model, name = context.model, args.name
    if model.checkpoint is not None and model.source.format == "checkpoint":
        from tfsh._runtime.saved import saved_values

        key = model.checkpoint.names.get(name, name)
        if key not in model.checkpoint.entries:
            raise unknown("variable", name, model.checkpoint.names, "`vars` lists them")
        return _with_value(context, args, Reply({"name": name, "key": key}), saved_values(context.workspace, [key])[0])
    names = context.names(args.sig, running=args.shapes)
    names = names if name in model.functions else names.reaching([name])
    if name in model.functions and name not in model.graph.nodes:
        return _function(model, name, args)
    try:
        ref = names.tensor(name)
    except InputError:
        if any(fn.short_name(each) == name for each in model.functions):
            return _function(model, fn.find_function(name, model.functions).signature.name, args)
        raise
    document = _node(context, names, ref, args)
    if name == document["op"]:
        context.note(f"this is the node named {name}; `show {name} --op` shows the op")
    reply = Reply(document, lambda screen: node_view(document, screen))
    value = _value(context, names, ref.node)
    return reply if value is None else _with_value(context, args, reply, value)


def _function(model: Model, name: str, args: Args) -> Reply:
    function = model.functions[name]
    callers = [key for key, node in model.graph.nodes.items() if name in fn.mentioned(node, model.functions)]
    for key, other in model.functions.items():
        callers += [key] if any(name in fn.mentioned(node, model.functions) for node in other.node_def) else []
    document = {
        **function_document(model, name),
        "returns": {arg.name: function.ret.get(arg.name, "(nothing)") for arg in function.signature.output_arg},
        "callers": callers,
        "body": list(body_rows(function)),
    }
    return Reply(document, lambda screen: function_view(document, args.all, screen))


def _node(context: Context, names: Names, ref: Ref, args: Args) -> Document:
    path = ref.node
    node, graph = original(names, path), names.graph_for([ref])
    inputs = [parse_ref(text) for text in node.input]
    known = [each for each in inputs if each.output != CONTROL and each.node in graph.nodes]
    if args.shapes:
        outputs, *sources = inferred(context, names, [path, *(each.node for each in known)])
        specs = {
            each: found[each.output] for each, found in zip(known, sources, strict=True) if each.output < len(found)
        }
        if ref.output >= max(len(outputs), 1):
            raise InputError(f"{args.name}: the node has {counted(len(outputs), 'output')}", code="OUT_OF_RANGE")
    else:
        count = max(len(attr(node, "Tout").list.type), len(attr(node, "_output_shapes").list.shape), 1)
        outputs = [names.declared(Ref(path, at)) for at in range(count)]
        specs = {each: names.declared(each) for each in known}
    if (port := names.keyed(args.name)) and port.ref.output < len(outputs) and outputs[port.ref.output].shape is None:
        outputs[port.ref.output] = port.spec
    return {
        **node_row(names, path),
        "key": f"{args.name} → {ref}" if port else None,
        "inputs": [{"name": ref_text(names, each), **specs.get(each, Spec()).document()} for each in inputs],
        "outputs": [{"index": at, **spec.document()} for at, spec in enumerate(outputs)],
        "attrs": {key: attr_document(node.attr[key]) for key in sorted(node.attr) if args.all or key[:1] != "_"},
        "consumers": [ref_text(names, Ref(user)) for user in dict.fromkeys(graph.consumers.get(path, ()))],
    }


def _value(context: Context, names: Names, path: str) -> Tensor | None:
    model, op = names.model, original(names, path).op
    if op == "Const":
        from tfsh._values.files.proto import from_proto

        whole = Names(model.whole, names.signature).reaching([path]) if model.source.slim else names
        try:
            return from_proto(attr(original(whole, path), "value").tensor)
        except InputError as error:
            context.note(f"the value cannot be shown: {error.message}")
    elif op in VARIABLES and path in model.graph.nodes:
        from tfsh._runtime.saved import current_values

        with suppress(TensorFlowError):  # looking works without the library
            return current_values(context.workspace, [path], context.cancel).get(path)
    return None


def _with_value(context: Context, args: Args, reply: Reply, value: Tensor) -> Reply:
    from tfsh._commands.kit.results import display_of
    from tfsh._views.tensor.summary import tensors_view

    display = display_of(context, args)
    context.recent.results = {args.name: value}

    def view(screen: Screen) -> Iterator[Line]:
        lines = list(reply.view(screen))
        yield from [*lines, ""] if lines else []
        yield from tensors_view(
            {args.name: value}, screen._replace(height=max(screen.height - len(lines), 12)), display
        )

    return Reply({**reply.data, "value": value}, view)


COMMAND = Command(
    "show",
    "Look",
    "Show a node, constant, variable, function, op or stored value",
    _show,
    [Argument("NAME", "name", "what to show")],
    [
        Option("--shapes", "switch", "have the library infer dtypes and shapes"),
        Option("--op", "switch", "take NAME as an op, even if a node has that name"),
        SIG,
        *DISPLAY,
    ],
    ["show scores", "show conv1/kernel", "show conv1/Relu --shapes", "show MatMul", "op Neg 1; show $_"],
    """A constant or a variable is shown with its value, a function with its body, an op with its attributes and
    kernels, and $NAME with its device and size.""",
    model="optional",
)
