"""Write a session's variables as a V2 checkpoint."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from tfsh._cancel import Cancel
from tfsh._errors import InputError, counted, listed
from tfsh._graph import dtypes
from tfsh._graph import functions as fn
from tfsh._graph.attrs import make_node, make_placeholder, make_strings
from tfsh._graph.graph import Ref, parse_ref
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions
from tfsh._model.read.checkpoint import OBJECT_GRAPH
from tfsh._runtime.saved import saved_values
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._runtime.session.variables import session_variables
from tfsh._runtime.workspace import Workspace
from tfsh._values.tensor import Tensor


def write_checkpoint(workspace: Workspace, prefix: str, cancel: Cancel) -> tuple[int, list[str]]:
    """Returns how many variables were written, and notes for the user."""
    model = workspace.model
    if model.source.format == "checkpoint" and model.checkpoint is not None:
        keys = list(model.checkpoint.entries)
        _save_by_name(workspace, prefix, dict(zip(keys, saved_values(workspace, keys), strict=True)), cancel)
        return len(model.checkpoint.names), []
    if not state.variables(model):
        raise InputError("the model has no variables to save", "export the graph: export FILE.pb")
    session = workspace.session(cancel)
    variables = session_variables(session)
    ready, keys_of = variables.initialised(), state.saved_keys(model)
    if not ready:
        raise InputError("no variable has a value", state.restoring_advice(model), code="FAILED_PRECONDITION")
    saver, save = state.saver(model), _save_tensor(model)
    unset = [name for name in variables.all if name not in ready]
    # The model's own saver also knows tables, partitioned variables and TF2's object graph. On a server it would write
    # to that machine's disk.
    if saver and save and keys_of and not session.target and keys_of.keys().isdisjoint(unset):
        step = session.once(write_checkpoint, lambda: Step(session, [saver.filename], [save]))
        step.run([_text(prefix)], cancel)
        left = [name for name in ready if name not in keys_of and variables.all[name].spec.dtype != dtypes.STRING]
        note = f"the model's saver leaves out {counted(len(left), 'variable')}: {listed(left, 4)}"
        return len(keys_of), [note] if left else []
    if len(set(keys_of.values())) < len(keys_of):  # the parts of a partitioned variable share a key
        keys_of = {}
    values = {keys_of.get(name, name): tensor for name, tensor in variables.read(ready).items()}
    count = len(values)
    if keys_of and model.checkpoint is not None and OBJECT_GRAPH in model.checkpoint.entries:
        (values[OBJECT_GRAPH],) = saved_values(workspace, [OBJECT_GRAPH])
    _save_by_name(workspace, prefix, values, cancel)
    return count, [f"left out {counted(len(unset), 'variable')} with no value: {listed(unset, 4)}"] if unset else []


def _save_tensor(model: Model) -> Ref | None:
    """What to fetch to run the model's saver, if that writes the V2 format."""
    saver = state.saver(model)
    if saver is None:
        return None
    name = model.meta.saver_def.save_tensor_name or saver.restore.removesuffix("restore_all") + "control_dependency"
    nodes = [model.graph.nodes[each] for each in model.graph.needed([parse_ref(name)])]
    return parse_ref(name) if any(node.op == "SaveV2" for node in fn.with_bodies(nodes, model.functions)) else None


def _text(path: str) -> Tensor:
    return Tensor(dtypes.STRING, np.array(os.fsencode(path), object))


def _save_by_name(workspace: Workspace, prefix: str, values: Mapping[str, Tensor], cancel: Cancel) -> None:
    """In a session of its own, which is always on this machine."""
    feeds = [make_placeholder("prefix", dtypes.STRING)]
    feeds += [make_placeholder(f"value{at}", tensor.dtype) for at, tensor in enumerate(values.values())]
    inputs = ["prefix", "keys", "slices", *(node.name for node in feeds[1:])]
    nodes = [
        make_strings("keys", list(values)),
        make_strings("slices", [""] * len(values)),
        make_node("save", "SaveV2", inputs, dtypes=[tensor.dtype for tensor in values.values()]),
    ]
    options = LoadOptions(config=workspace.options.config, threads=workspace.options.threads)
    workspace.pools_sized(options.config_proto())
    session = Session(workspace.worker(), Model(), options, workspace.registry, cancel)
    try:
        session.extend([*feeds, *nodes], rehearse=False)
        Step(session, [Ref(node.name) for node in feeds], [], ["save"]).run([_text(prefix), *values.values()], cancel)
    finally:
        session.close()
