"""The trailing arguments that a tf.function captured, and the nodes of the SavedModel that supply them."""

from __future__ import annotations

from tfsh._errors import InputError
from tfsh._graph import dtypes
from tfsh._graph.functions import Custom, called
from tfsh._graph.graph import CONTROL, Ref, parse_ref
from tfsh._model import state
from tfsh._model.model import Model


def _bound(model: Model, function: str | None) -> list[int]:
    concrete = model.meta.object_graph_def.concrete_functions
    return list(concrete[function].bound_inputs) if function and function in concrete else []


def captured(model: Model, function: str) -> list[Ref]:
    """What to pass for the last arguments of `function`."""
    if function in model.defined:
        return model.defined[function]
    bound = _bound(model, function)
    if not bound:
        return _passed_by_callers(model, function)
    # The model's own calls show which node stands for which object; names are only a second choice, as they repeat.
    nodes: dict[int, Ref] = {}
    for name, node in model.graph.nodes.items():
        data = model.graph.data_inputs(name)
        nodes.update(zip(reversed(_bound(model, called(node, model.functions))), reversed(data), strict=False))
    return [nodes.get(number) or _node_of(model, number, function) for number in bound]


def custom_gradients(model: Model) -> dict[str, Custom]:
    """By the name that their IdentityN nodes refer to."""
    objects, found = model.meta.object_graph_def, {}
    for entry in model.graph_def.library.registered_gradients:
        if entry.gradient_func in objects.concrete_functions and entry.gradient_func in model.functions:
            concrete = objects.concrete_functions[entry.gradient_func]
            captures = [objects.nodes[number].captured_tensor.name for number in concrete.bound_inputs]
            results = concrete.output_signature.list_value.values or concrete.output_signature.tuple_value.values
            gives = [not each.HasField("none_value") for each in results]
            if sum(gives) == len(model.functions[entry.gradient_func].signature.output_arg):
                found[entry.registered_op_type] = Custom(entry.gradient_func, captures, gives)
    return found


def _node_of(model: Model, number: int, function: str) -> Ref:
    objects = model.meta.object_graph_def.nodes
    saved = objects[number] if 0 <= number < len(objects) else None
    if saved is not None and saved.HasField("constant"):
        return Ref(saved.constant.operation)
    if (
        saved is not None
        and saved.HasField("asset")
        and saved.asset.asset_file_def_index < len(model.meta.asset_file_def)
    ):
        return parse_ref(model.meta.asset_file_def[saved.asset.asset_file_def_index].tensor_info.name)
    if saved is not None and saved.HasField("variable"):
        trackables = model.checkpoint.objects.nodes if model.checkpoint else []
        keys = [each.checkpoint_key for each in trackables[number].attributes] if number < len(trackables) else []
        by_key = [name for name, key in state.saved_keys(model).items() if key in keys]
        by_name = [each.name for each in state.variables(model).values() if each.shared_name == saved.variable.name]
        if matches := by_key or by_name:
            return Ref(matches[0])
    if saved is not None and saved.HasField("resource"):
        # A table's initialiser is called by the main op, and its creator returns the table that is passed there.
        children = {child.local_name: objects[child.node_id] for child in saved.children}
        creators = children["_create_resource"].function.concrete_functions if "_create_resource" in children else []
        for body in (model.functions[name].node_def for name in creators if name in model.functions):
            shared = [node.attr["shared_name"] for node in body if "shared_name" in node.attr]
            for name, node in model.graph.nodes.items():
                if "shared_name" in node.attr and node.attr["shared_name"] in shared and node.attr["shared_name"].s:
                    return Ref(name)
    raise InputError(f"{function} captures an object that the graph has no node for (object {number})")


def _passed_by_callers(model: Model, function: str) -> list[Ref]:
    """For a function that was not saved for its own sake: the resources that a call of it is given."""
    from tfsh._graph.rewrite.flatten import flatten

    arguments = model.functions[function].signature.input_arg
    handles = [arg.type == dtypes.RESOURCE.enum for arg in arguments]
    if not any(handles):
        return []
    flat = flatten(model.graph, [Ref(name, CONTROL) for name in model.graph.nodes], model.catalog)
    for call in flat.calls.values():
        if called(call, model.functions) == function:
            refs = [flat.origin(flat.ref(ref)) for ref in map(parse_ref, call.input) if ref.output != CONTROL]
            # Constants, such as a table's default value, are captured among the handles.
            fixed = [
                ref.node in model.graph.nodes and (handle or model.graph.ops[ref.node] == "Const")
                for ref, handle in zip(refs, handles, strict=False)
            ]
            first = next((at for at in range(len(fixed)) if handles[at] and all(fixed[at:])), None)
            if first is not None:
                return refs[first:]
    return []
