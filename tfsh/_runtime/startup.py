"""Give a new session its state: restore variables, run the main op, initialise the rest."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from tfsh._errors import InputError, counted, listed
from tfsh._model import dtypes
from tfsh._model import functions as fn
from tfsh._model import variables as state
from tfsh._model.attrs import make_node, make_placeholder, make_strings
from tfsh._model.graph import CONTROL, PLACEHOLDERS, Ref
from tfsh._runtime.cancel import Cancel
from tfsh._runtime.session import Session
from tfsh._runtime.step import Step, may_block
from tfsh._runtime.variables import assign_node, session_variables


def start(session: Session, cancel: Cancel, *, restored: bool) -> list[str]:
    """Returns notes for the user. `restored` says that the C loader has done its part."""
    model, notes = session.model, []
    if not restored:
        if model.checkpoint is not None and model.source.format != "checkpoint":
            notes += _restore(session, cancel)
        if model.source.format == "savedmodel" and (main := state.main_op(model)):
            _run_targets(session, [main], cancel)
    if session.options.init:
        notes += _initialise_variables(session, cancel)
        if tables := state.table_initialisers(model):
            _run_targets(session, tables, cancel)
    return notes


def _run_targets(
    session: Session, targets: Sequence[str], cancel: Cancel, paths: Mapping[Ref, str] | None = None
) -> None:
    import numpy as np

    from tfsh._values.tensor import Tensor

    graph = session.model.graph
    feeds = {
        **{ref: path for ref, path in state.assets(session.model).items() if ref.node in graph.nodes},
        **(paths or {}),
    }
    needed = [graph.nodes[name] for name in graph.needed([Ref(name, CONTROL) for name in targets], feeds)]
    if missing := [node.name for node in needed if node.op in PLACEHOLDERS]:
        raise InputError(
            f"{listed(targets, 3)} cannot run without a value for {listed(missing)}",
            f"run ^{targets[0]} {missing[0]}=...",
        )
    blocks = may_block(node.op for node in fn.with_bodies(needed, graph.functions))
    values = [Tensor(dtypes.STRING, np.array(os.fsencode(path), object)) for path in feeds.values()]
    Step(session, list(feeds), [], targets, blocks).run(values, cancel)


def _restore(session: Session, cancel: Cancel) -> list[str]:
    """By the model's own saver, which also knows tables and partitioned variables; failing that, by name."""
    model = session.model
    checkpoint, saver, variables = model.checkpoint, state.saver(model), state.variables(model)
    assert checkpoint is not None
    if saver is not None and all(key in checkpoint.entries for key in state.saved_keys(model).values()):
        _run_targets(session, [saver.restore], cancel, {saver.filename: checkpoint.prefix})
        return []
    keys = state.checkpoint_keys(model)
    if not keys:
        if not variables:
            return [f"the graph has no variables to restore from {checkpoint.prefix}"]
        hint = f"the graph has {listed(variables, 3)}; the checkpoint has {listed(checkpoint.names, 3)}"
        raise InputError(f"{checkpoint.prefix} holds none of this graph's variables", hint, code="NOT_FOUND")
    for name, key in keys.items():
        wanted, saved = variables[name].spec, checkpoint.entries[key].spec
        if wanted.dtype != saved.dtype or not wanted.admits([size or 0 for size in saved.shape or ()]):
            raise InputError(
                f"variable {name} is {wanted}, but {saved} in {checkpoint.prefix}", "it is another model's checkpoint"
            )
    scope = session.scope()
    inputs = [f"{scope}prefix", f"{scope}keys", f"{scope}slices"]
    assigns = [
        assign_node(f"{scope}set/{at}", variables[name], Ref(f"{scope}restore", at)) for at, name in enumerate(keys)
    ]
    session.extend(
        [
            make_placeholder(inputs[0], dtypes.STRING),
            make_strings(inputs[1], list(keys.values())),
            make_strings(inputs[2], [""] * len(keys)),
            make_node(f"{scope}restore", "RestoreV2", inputs, dtypes=[variables[name].spec.dtype for name in keys]),
            *assigns,
        ]
    )
    _run_targets(session, [node.name for node in assigns], cancel, {Ref(inputs[0]): checkpoint.prefix})
    left = [name for name in variables if name not in keys]
    return [f"the checkpoint lacks {counted(len(left), 'variable')}: {listed(left)}"] if left else []


def _initialise_variables(session: Session, cancel: Cancel) -> list[str]:
    model, variables = session.model, session_variables(session)
    initialisers = state.initialisers(model)
    unset = set(variables.all).difference(variables.initialised())
    reads = {
        name: set(model.graph.needed([Ref(initialisers[name], CONTROL)])) - {name}
        for name in unset
        if name in initialisers
    }
    # One variable's initial value may be another's, so they go in waves.
    while wave := sorted(name for name in unset if name in reads and unset.isdisjoint(reads[name])):
        _run_targets(session, [initialisers[name] for name in wave], cancel)
        unset.difference_update(wave)
    return [f"--init found no initial value for {listed(sorted(unset))}"] if unset else []
