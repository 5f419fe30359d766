"""`export NAME=VALUE`: replace inputs by constants, and drop the branches that can then never run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tfsh._errors import InputError, listed
from tfsh._formats.tensor_proto import to_proto
from tfsh._graph import flow
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.graph import PLACEHOLDERS, VARIABLES, Graph, TensorRef, source_node
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.resolve.run import declared_feed
from tfsh._tasks.check.branches import BranchPruner
from tfsh._tasks.export.draft import ModelDraft
from tfsh._tasks.export.ports import signatures_with_key
from tfsh._tasks.export.signatures import tensors_of
from tfsh._tasks.request import Feed
from tfsh._text import quoted
from tfsh._values.tensor import Tensor


class FixedInputs(NamedTuple):
    """The values that replaced inputs, and how much of the graph they decided."""

    values: dict[str | None, dict[str, Tensor]]  # by signature key, or under None for tensors in no signature
    conditionals: int  # how many were replaced by one of their branches


def fix_inputs(
    draft: ModelDraft, feeds: Mapping[str, Feed], sig: str | None, required_tensors: Collection[TensorRef]
) -> FixedInputs:
    """Replace the inputs that `feeds` name by constants, and prune the conditionals that these decide.

    A signature key is fixed in every signature that has it, or only in `sig`. It is an error if an output or one of
    `required_tensors` would be pruned.
    """
    model = draft.model()
    by_signature: dict[str | None, dict[str, Tensor]] = {}
    constants: dict[str, Tensor] = {}
    for name, read in feeds.items():
        keys: Sequence[str | None] = signatures_with_key(draft, name, sig, "inputs")
        for key in keys or [None]:
            names = draft.names(key or sig)
            ref = names.tensor(name, "feed")
            _refuse_unfixable(draft, model, name, ref)
            spec = declared_feed(names, name)
            dtype = spec.dtype or GraphBuilder("", model.graph.nodes, draft.catalog).dtype(ref)
            constants.setdefault(ref.node, read(spec._replace(dtype=dtype), name))
            by_signature.setdefault(key, {})[name] = constants[ref.node]
    _remove_from_signatures(draft, constants)
    fed, needed = _external_references(draft, model)
    with draft.editing() as graph:
        used = set(model.graph.consumers) | _cond_pivots(model.graph)
        for name, tensor in constants.items():
            graph.tensor(to_proto(tensor, name), name=name)
        pruner = BranchPruner(draft.functions)
        pruner.prune(graph, {}, fed)
        _refuse_lost_outputs(draft, model, graph, required_tensors)
        _drop_unneeded(graph, used - needed - {ref.node for ref in required_tensors})
    return FixedInputs(by_signature, pruner.removed_count)


def _refuse_lost_outputs(
    draft: ModelDraft, before: Model, pruned: GraphBuilder, required_tensors: Collection[TensorRef]
) -> None:
    """Raise if pruning has removed an output of a signature, or one of the tensors `wanted`."""
    outputs: list[TensorRef] = []
    for signature in draft.meta.signature_def.values():
        for info in signature.outputs.values():
            outputs += tensors_of(info)
    lost = [
        ref.node
        for ref in [*outputs, *required_tensors]
        if ref.node in before.graph.nodes and ref.node not in pruned.nodes
    ]
    if lost:
        message = f"with these values {listed(dict.fromkeys(lost), 4)} would never be computed"
        raise InputError(message, "choose other values, or other --fetches")


def _refuse_unfixable(draft: ModelDraft, model: Model, name: str, ref: TensorRef) -> None:
    """Raise unless a Const node can take the place of the tensor's node."""
    node = model.graph.nodes.get(ref.node)
    if node is None or ref.node in flow.nesting(model.graph.nodes):
        raise InputError(f"cannot fix {name}: it is inside a function, a branch or a loop", "fix an input of the model")
    if node.op in VARIABLES:
        hint = f"give it the value with `assign {quoted(name)} VALUE`, then export with --freeze"
        raise InputError(f"cannot fix {name}: it is a variable", hint)
    if ref.output or len(draft.catalog.outputs(node)) != 1:
        raise InputError(f"cannot fix {name}: it is not the only output of its node", "fix an input of the model")


def _remove_from_signatures(draft: ModelDraft, fixed: Collection[str]) -> None:
    """Remove from the signatures the inputs whose nodes are `fixed`."""
    for key, signature in draft.meta.signature_def.items():
        for name, info in list(signature.inputs.items()):
            is_fixed = [ref.node in fixed for ref in tensors_of(info)]
            if any(is_fixed) and not all(is_fixed):
                raise InputError(
                    f"cannot fix only some of the parts of {name}", f"give all of it: {quoted(name)}=VALUE"
                )
            if all(is_fixed):
                del signature.inputs[name]
                signature.defaults.pop(name, None)
                draft.changed_signatures.add(key)


def _external_references(draft: ModelDraft, model: Model) -> tuple[set[TensorRef], set[str]]:
    """Return the tensors that a loader or a server feeds, and all the nodes that are named outside the graph."""
    saver = state.saver(model)
    fed = set(state.assets(model))
    named: set[str] = set()
    for signature in draft.meta.signature_def.values():
        fed.update(ref for info in signature.inputs.values() for ref in tensors_of(info))
        named.update(ref.node for info in signature.outputs.values() for ref in tensors_of(info))
    if saver is not None:
        fed.add(saver.filename)
    named.update(source_node(name) for name in model.collection(*draft.meta.collection_def))
    return fed, named | {ref.node for ref in fed}


def _cond_pivots(graph: Graph) -> set[str]:
    """Return the pivot nodes of TF1 conditionals. Each branch has one to depend on, whether it uses it or not."""
    switches = [name for name in graph.nodes_with_op(flow.SWITCHES) if len({*graph.inputs(name)[:2]}) == 1]
    return {user for name in switches for user in graph.consumers.get(name, ())}


def _drop_unneeded(graph: GraphBuilder, candidates: Collection[str]) -> None:
    """Remove those of the nodes `candidates` that no other node needs any more."""
    always_kept = (*PLACEHOLDERS, *VARIABLES)
    roots = [TensorRef(name) for name, node in graph.nodes.items() if name not in candidates or node.op in always_kept]
    for name in graph.nodes.keys() - set(Graph(graph.nodes, {}).needed(roots)):
        del graph.nodes[name]
