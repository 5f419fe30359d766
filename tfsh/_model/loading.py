"""The runs that give a new session its state, worked out from the model alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfsh._errors import InputError, counted, listed
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import make_node, make_placeholder, make_strings
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, Ref
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.state import assign_node


class Chore(NamedTuple):
    """One run, of targets alone."""

    targets: Sequence[str]
    paths: Mapping[Ref, str]  # its feeds: a checkpoint's prefix, and assets
    needed: Sequence[protos.NodeDef]  # the model's nodes that will run
    added: Sequence[protos.NodeDef] = ()  # nodes that the graph must be given first


def chore(model: Model, targets: Sequence[str], paths: Mapping[Ref, str] | None = None) -> Chore:
    graph = model.graph
    feeds = {**{ref: path for ref, path in state.assets(model).items() if ref.node in graph.nodes}, **(paths or {})}
    needed = [graph.nodes[name] for name in graph.needed([Ref(name, CONTROL) for name in targets], feeds)]
    if missing := [node.name for node in needed if node.op in PLACEHOLDERS]:
        raise InputError(
            f"{listed(targets, 3)} cannot run without a value for {listed(missing)}",
            f"run ^{targets[0]} {missing[0]}=...",
        )
    return Chore(targets, feeds, needed)


def restoring(model: Model, new_scope: Callable[[], str]) -> tuple[Chore | None, list[str]]:
    """By the model's own saver, which also knows tables and partitioned variables; failing that, by name.

    The second result is notes for the user.
    """
    checkpoint, saver, variables = model.checkpoint, state.saver(model), state.variables(model)
    assert checkpoint is not None
    if saver is not None and all(key in checkpoint.entries for key in state.saved_keys(model).values()):
        return chore(model, [saver.restore], {saver.filename: checkpoint.prefix}), []
    keys = state.checkpoint_keys(model)
    if not keys:
        if not variables:
            return None, [f"the graph has no variables to restore from {checkpoint.prefix}"]
        hint = f"the graph has {listed(variables, 3)}; the checkpoint has {listed(checkpoint.names, 3)}"
        raise InputError(f"{checkpoint.prefix} holds none of this graph's variables", hint, code="NOT_FOUND")
    for name, key in keys.items():
        wanted, saved = variables[name].spec, checkpoint.entries[key].spec
        if wanted.dtype != saved.dtype or not wanted.admits([size or 0 for size in saved.shape or ()]):
            raise InputError(
                f"variable {name} is {wanted}, but {saved} in {checkpoint.prefix}", "it is another model's checkpoint"
            )
    scope = new_scope()
    inputs = [f"{scope}prefix", f"{scope}keys", f"{scope}slices"]
    assigns = [
        assign_node(f"{scope}set/{at}", variables[name], Ref(f"{scope}restore", at)) for at, name in enumerate(keys)
    ]
    added = [
        make_placeholder(inputs[0], dtypes.STRING),
        make_strings(inputs[1], list(keys.values())),
        make_strings(inputs[2], [""] * len(keys)),
        make_node(f"{scope}restore", "RestoreV2", inputs, dtypes=[variables[name].spec.dtype for name in keys]),
        *assigns,
    ]
    left = [name for name in variables if name not in keys]
    return (
        Chore([node.name for node in assigns], {Ref(inputs[0]): checkpoint.prefix}, (), added),
        [f"the checkpoint lacks {counted(len(left), 'variable')}: {listed(left)}"] if left else [],
    )


def initialising(model: Model, uninitialised: Iterable[str]) -> tuple[list[Chore], list[str]]:
    """One variable's initial value may be another's, so they go in waves. The second result is notes for the user."""
    initialisers, unset, waves = state.initialisers(model), set(uninitialised), []
    reads = {
        name: set(model.graph.needed([Ref(initialisers[name], CONTROL)])) - {name}
        for name in unset
        if name in initialisers
    }
    while wave := sorted(name for name in unset if name in reads and unset.isdisjoint(reads[name])):
        waves.append(chore(model, [initialisers[name] for name in wave]))
        unset.difference_update(wave)
    return waves, [f"--init found no initial value for {listed(sorted(unset))}"] if unset else []
