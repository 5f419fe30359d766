"""What `info` says about a model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tfsh._graph import functions as fn
from tfsh._graph.attrs import declared_spec
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import PLACEHOLDERS, Ref
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.names import Names
from tfsh._model.queues import QueueNode, queue_nodes
from tfsh._model.samples import sample_feeds
from tfsh._model.signatures import Port
from tfsh._urls import with_urls

Document = dict[str, Any]
_MOST_FEEDS = 12  # to spell out in a command


def element_count(spec: Spec) -> int:
    return 0 if spec.shape is None else math.prod(size or 0 for size in spec.shape)


def queue_document(queue: QueueNode) -> Document:
    return {
        "queue": queue.label,
        "node": queue.name,
        "op": queue.op,
        "components": [spec.document() for spec in queue.components],
        "capacity": queue.capacity,
    }


def _port(port: Port) -> Document:
    return {"tensor": str(port.ref), "op": port.ref.node, "index": port.ref.output, **port.spec.document()}


def _ports(ports: Mapping[str, Port]) -> list[Document]:
    return [{"name": name, **_port(port)} for name, port in ports.items()]


def overview(names: Names) -> Document:
    model = names.model
    source, versions = model.source, model.graph_def.versions
    ops = Counter(model.graph.ops.values())
    ops.update(node.op for function in model.functions.values() for node in function.node_def)
    checkpoint = model.checkpoint
    guessed = not model.signatures or names.signature is not None
    return {
        "format": source.format,
        "path": with_urls(source.file),
        "text": source.text,
        "bytes": source.stamp[0] if source.stamp else None,
        "versions": {
            "tensorflow": model.meta.meta_info_def.tensorflow_version or None,
            "producer": versions.producer,
            "min_consumer": versions.min_consumer,
        },
        "tags": model.tags,
        "tag_sets": [list(tags) for tags in source.tag_sets],
        "nodes": len(model.graph_def.node) + len(model.extra),
        "functions": len(model.functions),
        "signature": names.signature and names.signature.key,
        "inputs": _ports(names.inputs) if guessed else [],
        "outputs": _ports(names.outputs) if guessed else [],
        "signatures": {
            key: {
                "inputs": {name: _port(port) for name, port in signature.inputs.items()},
                "outputs": {name: _port(port) for name, port in signature.outputs.items()},
                "method": signature.method,
            }
            for key, signature in model.signatures.items()
        },
        "ops": dict(ops.most_common()),
        **_parameters(names),
        "checkpoint": checkpoint and {"prefix": with_urls(checkpoint.prefix), "version": checkpoint.version},
        "queues": [queue_document(queue) for queue in queue_nodes(model.graph)],
    }


def _parameters(names: Names) -> Document:
    """The weights that the outputs depend on, which leaves out optimiser slots and initial values."""
    model = names.model
    if model.checkpoint is not None and model.source.format == "checkpoint":
        specs = [model.checkpoint.entries[key].spec for key in model.checkpoint.names.values()]
        return {"parameters": sum(map(element_count, specs)), "variables": len(specs)}
    graph, variables = model.graph, state.variables(model)
    if variables:
        groups = [each.outputs for each in model.signatures.values()] or [names.outputs]
        used = graph.needed(port.ref for ports in groups for port in ports.values())
        nodes = fn.with_bodies((graph.nodes[name] for name in used), model.functions)
        specs = [variables[name].spec for name in [name for name in used if name in variables] or variables]
    else:
        nodes = [graph.nodes[name] for name in graph.named({"Const"})]
        nodes += [node for function in model.functions.values() for node in function.node_def]
        specs = []
    constants = (declared_spec(node) for node in nodes if node.op == "Const")
    specs += [spec for spec in constants if spec.dtype and _is_weight(spec.dtype.name) and element_count(spec) > 1]
    return {"parameters": sum(map(element_count, specs)), "variables": len(variables)}


def _is_weight(dtype: str) -> bool:
    return "float" in dtype or dtype.endswith("int8")


def first_run(names: Names) -> tuple[list[str], list[str]]:
    """A command that is likely to work, as words without the model, and the load options that it needs."""
    model = names.model
    if model.source.format == "checkpoint":
        return ["vars"], []
    if model.functions and not model.graph.nodes:
        function = next(iter(model.functions.values())).signature
        return ["call", function.name, *(f"{arg.name}=1" for arg in function.input_arg)], []
    words = ["run"]
    if model.signatures:
        if names.signature is None:
            names = Names(model, next(iter(model.signatures.values())))
        assert names.signature is not None
        words += ["--sig", names.signature.key] if names.signature != model.signature() else []
        specs = {key: port.spec for key, port in names.inputs.items() if not names.is_inner(port.ref)}
    elif names.outputs:
        words.append(best := next(iter(names.outputs)))
        needed = model.graph.needed([Ref(best)]) if len(names.inputs) > 1 else list(names.inputs)
        specs = {name: model.declared(Ref(name)) for name in needed if model.graph.ops[name] in PLACEHOLDERS}
    else:
        return ["ls"], []
    return words + (sample_feeds(names, specs) if len(specs) <= _MOST_FEEDS else ["@FEEDS.npz"]), _needed_options(model)


def _needed_options(model: Model) -> list[str]:
    options = []
    if model.source.format != "savedmodel":
        unset = model.checkpoint is None and state.variables(model)
        options += ["--init"] if unset or state.table_initialisers(model) else []
    elif state.main_op(model) is None and state.table_initialisers(model):
        options.append("--init")
    if any("GPU" in node.device.upper() for node in model.graph.nodes.values()):
        options.append("--soft-placement")
    return options
