"""A TF2 SavedModel's object graph. tf.saved_model.load goes by that, and every other loader by the SignatureDefs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, make_attr
from tfsh._graph.body import Body
from tfsh._graph.catalog import Catalog
from tfsh._graph.graph import CALLS, CONTROL, Ref, parse_ref
from tfsh._graph.rewrite.extract import free_name
from tfsh._tasks.export.signatures import tensors_of


def named_functions(meta: protos.MetaGraphDef) -> Iterator[str]:
    """The functions that are there for the sake of Python objects or of gradients."""
    for saved in meta.object_graph_def.nodes:
        yield from saved.function.concrete_functions
        if saved.HasField("bare_concrete_function"):
            yield saved.bare_concrete_function.concrete_function_name
    library = meta.graph_def.library
    yield from (entry.gradient_func for entry in library.gradient)
    yield from (entry.gradient_func for entry in library.registered_gradients)
    for function in library.function:
        for key in ("forward_function_name", "backward_function_name"):
            if key in function.attr:
                yield function.attr[key].s.decode(errors="replace")


def forget_functions(meta: protos.MetaGraphDef, lost: Collection[str]) -> None:
    if not lost:
        return
    for saved in meta.object_graph_def.nodes:
        if saved.HasField("function"):
            saved.function.concrete_functions[:] = [
                each for each in saved.function.concrete_functions if each not in lost
            ]
        elif saved.bare_concrete_function.concrete_function_name in lost:
            # Objects are numbered, so it stays as an empty one.
            saved.user_object.identifier, saved.user_object.version.producer = "_generic_user_object", 1
            saved.user_object.version.min_consumer = 1
    for name in meta.object_graph_def.concrete_functions.keys() & set(lost):
        del meta.object_graph_def.concrete_functions[name]
    library = meta.graph_def.library
    for entries in (library.gradient, library.registered_gradients):
        for at in reversed(range(len(entries))):
            if entries[at].gradient_func in lost or getattr(entries[at], "function_name", "") in lost:
                del entries[at]


def retrace(meta: protos.MetaGraphDef, key: str, lookup: fn.OpLookup) -> None:
    """Give the signature `key` a new function, which does what its SignatureDef now says."""
    saved = _saved_signature(meta, key)
    if saved is None:
        return
    signature, described = meta.signature_def[key], meta.object_graph_def.concrete_functions
    functions = {function.signature.name: function for function in meta.graph_def.library.function}
    name = free_name(f"{saved.concrete_function_name}_edited", functions)
    captures = described[saved.concrete_function_name].bound_inputs[:]
    meta.graph_def.library.function.append(_wrapper(meta, key, name, len(captures), Catalog(lookup, functions)))
    described[name].bound_inputs[:] = captures
    positional, keywords = (described[name].canonicalized_input_signature.tuple_value.values.add() for _ in range(2))
    positional.tuple_value.SetInParent()
    _describe(keywords, signature.inputs)
    _describe(described[name].output_signature, signature.outputs)
    saved.concrete_function_name = name
    saved.argument_keywords[:] = sorted(signature.inputs)
    saved.allowed_positional_arguments = min(saved.allowed_positional_arguments, len(signature.inputs))
    if saved.HasField("function_spec"):
        _set_parameters(saved.function_spec, signature)


def _saved_signature(meta: protos.MetaGraphDef, key: str) -> Any:
    objects = meta.object_graph_def.nodes
    found = objects[0] if objects else None
    for step in ("signatures", key):
        children = {child.local_name: child.node_id for child in found.children} if found else {}
        found = objects[children[step]] if children.get(step, len(objects)) < len(objects) else None
    return found.bare_concrete_function if found and found.HasField("bare_concrete_function") else None


def _wrapper(meta: protos.MetaGraphDef, key: str, name: str, captures: int, catalog: Catalog) -> protos.FunctionDef:
    """The signature's call as a function. Python passes inputs, and takes outputs, in the order of their keys."""
    signature, nodes = meta.signature_def[key], {node.name: node for node in meta.graph_def.node}
    outputs = [ref for each in sorted(signature.outputs) for ref in tensors_of(signature.outputs[each])]
    calls = [nodes[each] for each in {ref.node for ref in outputs}]
    if len(calls) != 1 or calls[0].op not in CALLS:
        raise InputError(f"signature {key} is not one call, as TensorFlow 2 exports it", "add --freeze")
    call, body, shapes = calls[0], Body(catalog), []
    given: dict[Ref, Ref] = {}
    for each in sorted(signature.inputs):
        info = signature.inputs[each]
        given[parse_ref(info.name)] = body.argument(f"input_{len(given)}", dtypes.from_enum(info.dtype))
        shapes.append(info.tensor_shape)
    data = [ref for ref in map(parse_ref, call.input) if ref.output != CONTROL]
    passed, types = [], [dtypes.from_enum(each) for each in attr(call, "Tin").list.type]
    for at, ref in enumerate(data):
        if at >= len(data) - captures:
            passed.append(body.argument(f"captured_{at}", types[at]))
        else:  # an input, or the constant that it was fixed to
            passed.append(given.get(ref) or body.tensor(attr(nodes[ref.node], "value").tensor))
    inner = body.node(call.op, *passed, name=call.op, attrs={each: call.attr[each] for each in ("f", "Tin", "Tout")})
    if "_XlaMustCompile" in call.attr:
        body.nodes[inner.node].attr["_XlaMustCompile"].CopyFrom(call.attr["_XlaMustCompile"])
    body.effects.append(inner.node)
    for at, ref in enumerate(outputs):
        result = Ref(inner.node, ref.output)
        body.results[f"output_{at}"] = body.identity(result, body.dtype(result))
    function = body.function(name)
    called = catalog.functions[attr(call, "f").func.name]
    for at in range(1, captures + 1):  # Python takes the shape of a variable from here
        function.signature.input_arg[-at].handle_data.extend(called.signature.input_arg[-at].handle_data)
    unknown = [protos.TensorShapeProto(unknown_rank=True)] * captures
    function.attr["_input_shapes"].CopyFrom(make_attr([*shapes, *unknown]))
    _note_shapes(function, signature)
    return function


def _note_shapes(function: protos.FunctionDef, signature: protos.SignatureDef) -> None:
    nodes, at = {node.name: node for node in function.node_def}, 0
    for key in sorted(signature.outputs):
        info = signature.outputs[key]
        if info.name:
            result = nodes[function.ret[f"output_{at}"].partition(":")[0]]
            result.attr["_output_shapes"].CopyFrom(make_attr([info.tensor_shape]))
        at += len(list(tensors_of(info)))


def _describe(value: Any, infos: Any) -> None:
    """Make a StructuredValue a dict with the spec of each of a signature's inputs, or outputs."""
    value.dict_value.SetInParent()
    for key, info in infos.items():
        item = value.dict_value.fields[key]
        if info.HasField("composite_tensor"):
            item.type_spec_value.CopyFrom(info.composite_tensor.type_spec)
        elif info.HasField("coo_sparse"):
            spec = item.type_spec_value
            spec.type_spec_class, spec.num_flat_components = spec.SPARSE_TENSOR_SPEC, 3
            spec.type_state.tuple_value.values.add().tensor_shape_value.CopyFrom(info.tensor_shape)
            spec.type_state.tuple_value.values.add(tensor_dtype_value=info.dtype)
        else:
            item.tensor_spec_value.name, item.tensor_spec_value.dtype = key, info.dtype
            item.tensor_spec_value.shape.CopyFrom(info.tensor_shape)


def _set_parameters(function_spec: Any, signature: protos.SignatureDef) -> None:
    """The Python function takes one keyword for each input."""
    function_spec.input_signature.none_value.SetInParent()
    for pair in function_spec.fullargspec.named_tuple_value.values:
        if pair.key in ("args", "kwonlyargs"):
            pair.value.Clear()
            pair.value.list_value.SetInParent()
            for key in sorted(signature.inputs) if pair.key == "kwonlyargs" else ():
                pair.value.list_value.values.add(string_value=key)
        elif pair.key in ("defaults", "kwonlydefaults"):
            pair.value.none_value.SetInParent()
            for key in signature.defaults if pair.key == "kwonlydefaults" else ():
                pair.value.dict_value.fields[key].tensor_value.CopyFrom(signature.defaults[key])
