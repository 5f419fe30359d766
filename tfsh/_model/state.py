"""A model's state: its variables, how they are restored and initialised, its tables and its assets."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import attr, make_node, text_attr
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import CONTROL, VARIABLES, Graph, Ref, parse_ref, source
from tfsh._model.model import Model

ASSIGNS = ("Assign", "AssignVariableOp")
TABLE_FILLERS = re.compile("InitializeTable|LookupTableImport")
_SAVER_SCOPE = re.compile(r"(^|/)save(_\d+)?/")


class Variable(NamedTuple):
    name: str  # of its node
    spec: Spec
    resource: bool
    shared_name: str


class Saver(NamedTuple):
    filename: Ref
    restore: str


def variables(model: Model) -> dict[str, Variable]:
    found = {}
    for name in model.graph.named(VARIABLES):
        node = model.graph.nodes[name]
        spec = Spec(dtypes.from_enum(attr(node, "dtype").type), dtypes.shape_of(attr(node, "shape").shape))
        found[name] = Variable(name, spec, node.op == "VarHandleOp", text_attr(node, "shared_name") or name)
    return found


def saver(model: Model) -> Saver | None:
    definition, nodes = model.meta.saver_def, model.graph.nodes
    if source(definition.restore_op_name) in nodes:
        return Saver(parse_ref(definition.filename_tensor_name), source(definition.restore_op_name))
    for name in nodes:
        if name.endswith("/restore_all") and (filename := name.removesuffix("restore_all") + "Const") in nodes:
            return Saver(Ref(filename), name)
    return None


def saved_keys(model: Model) -> dict[str, str]:
    """The checkpoint key that the model's own saver restores each variable from."""
    from tfsh._graph.rewrite.flatten import flatten

    found = saver(model)
    if found is None:
        return {}
    roots = [Ref(found.restore, CONTROL)]
    flat = flatten(model.graph, roots, model.op_defs.get)
    keys = {}
    for name in flat.needed(roots):
        if flat.nodes[name].op in ASSIGNS and len(inputs := flat.inputs(name)) > 1:
            value = flat.origin(inputs[1])
            if flat.ops.get(value.node, "").startswith("Restore") and len(restored := flat.inputs(value.node)) > 1:
                names = string_constant(flat, restored[1])
                if value.output < len(names):
                    keys[flat.origin(inputs[0]).node] = names[value.output]
    return keys


def checkpoint_keys(model: Model) -> dict[str, str]:
    """For each variable that the model's checkpoint holds, its key there."""
    if model.checkpoint is None:
        return {}
    own, names = saved_keys(model), model.checkpoint.names
    keys = {}
    for name, variable in variables(model).items():
        candidates = [own.get(name)]
        if model.source.format != "savedmodel" or own.get(name) not in (None, *model.checkpoint.entries):
            candidates += [name, names.get(name), names.get(variable.shared_name)]
        if key := next((each for each in candidates if each in model.checkpoint.entries), None):
            keys[name] = key
    return keys


def string_constant(graph: Graph, ref: Ref) -> list[str]:
    node = graph.nodes.get(graph.origin(ref).node)
    return [] if node is None else [each.decode(errors="replace") for each in attr(node, "value").tensor.string_val]


def initialisers(model: Model) -> dict[str, str]:
    """The op that gives each variable its initial value."""
    graph, found = model.graph, {}
    for name in graph.named(VARIABLES):
        assigns = [user for user in graph.consumers.get(name, ()) if graph.ops[user] in ASSIGNS]
        assigns = [user for user in assigns if source(graph.nodes[user].input[0]) == name]
        grouped = [user for user in assigns if any("init" in each for each in graph.consumers.get(user, ()))]
        if choices := [user for user in assigns if user == f"{name}/Assign"] or grouped:
            found[name] = choices[0]
    for key in ("variables", "local_variables"):
        for data in model.meta.collection_def[key].bytes_list.value if key in model.meta.collection_def else ():
            try:
                variable = protos.VariableDef.FromString(data)
            except DecodeError:
                continue
            if source(variable.initializer_name) in graph.nodes:
                found[source(variable.variable_name)] = source(variable.initializer_name)
    return found


def main_op(model: Model) -> str | None:
    """The op that a SavedModel's loader runs after restoring."""
    key = "__saved_model_init_op"
    names = model.collection("saved_model_main_op", "legacy_init_op")
    if key in model.meta.signature_def and key in model.meta.signature_def[key].outputs:
        names.insert(0, model.meta.signature_def[key].outputs[key].name)
    return source(names[0]) if names and source(names[0]) in model.graph.nodes else None


def table_initialisers(model: Model) -> list[str]:
    """The ops that fill tables, without those that loading a SavedModel runs anyway."""
    graph = model.graph
    names = [source(name) for name in model.collection("table_initializer")]
    names += [name for name, op in graph.ops.items() if TABLE_FILLERS.match(op) and not _SAVER_SCOPE.search(name)]
    main = main_op(model)
    done = set(graph.needed([Ref(main, CONTROL)])) if main and model.source.format == "savedmodel" else set()
    return [name for name in dict.fromkeys(names) if name in graph.nodes and name not in done]


def assets(model: Model) -> dict[Ref, str]:
    """The real path to feed for each asset, whose constant holds a path on its author's machine."""
    definitions = list(model.meta.asset_file_def)
    if not definitions and "saved_model_assets" in model.meta.collection_def:
        try:
            packed = model.meta.collection_def["saved_model_assets"].any_list.value
            definitions = [protos.AssetFileDef.FromString(each.value) for each in packed]
        except DecodeError:
            return {}
    return {
        parse_ref(each.tensor_info.name): os.path.join(model.folder, "assets", each.filename) for each in definitions
    }


def restoring_advice(model: Model) -> str:
    """What to do about a variable that has no value."""
    if model.source.format != "savedmodel":
        return "restore it with --checkpoint PATH, or give it its initial value with --init"
    if model.checkpoint is None:
        return (
            "the SavedModel's variables/ folder is missing or empty: copy it from the export, or use --checkpoint PATH"
        )
    return "the export did not save it: in Python, make it an attribute of the saved object (Keras: model.export)"


def assign_node(name: str, variable: Variable, value: str | Ref) -> protos.NodeDef:
    if variable.resource:
        return make_node(name, "AssignVariableOp", [variable.name, value], dtype=variable.spec.dtype)
    return make_node(name, "Assign", [variable.name, value], T=variable.spec.dtype, validate_shape=False)
