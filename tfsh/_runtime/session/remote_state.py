"""Start a session on a server. Other clients share its variables and tables, so only what it lacks is filled in."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from tfsh._cancel import Cancel
from tfsh._errors import InputError, counted, listed
from tfsh._graph.attrs import make_node
from tfsh._graph.graph import CONTROL, Graph, Ref
from tfsh._library import native
from tfsh._model import state
from tfsh._runtime.session import start as startup
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._runtime.session.variables import session_variables

_BATCH_BYTES = 128 << 20  # a request to a server holds 2 GiB at most


def adopt(session: Session, cancel: Cancel) -> list[str]:
    """Returns notes for the user."""
    model, notes = session.model, []
    kept = {*session_variables(session).initialised(), *_filled_tables(session)}
    if model.checkpoint is not None and model.source.format != "checkpoint":
        notes += restore(session, cancel, kept)
        if kept:
            notes.append(
                f"using the server's values of {listed(sorted(kept), 2)}; `cluster restore` sends the saved ones"
            )
    main = state.main_op(model) if model.source.format == "savedmodel" else None
    if targets := _sparing(model.graph, [main] if main else [], kept):
        startup.run_targets(session, targets, cancel)
    if session.options.init:
        notes += startup.initialise_variables(session, cancel)
        if targets := _sparing(model.graph, state.table_initialisers(model), kept):
            startup.run_targets(session, targets, cancel)
    return notes


def restore(session: Session, cancel: Cancel, kept: Collection[str] = ()) -> list[str]:
    """Send the saved values of all but `kept`, so that the server need not see the checkpoint's files."""
    model, variables = session.model, session_variables(session)
    checkpoint, keys = model.checkpoint, state.checkpoint_keys(model)
    assert checkpoint is not None
    # Tables, slices and variants are known only to the model's own saver, which restores all or nothing.
    if not keys or _tables(model.graph) or any("/part_" in name or name not in variables.all for name in keys):
        return [] if kept else startup.restore(session, cancel)
    keys = {name: key for name, key in keys.items() if name not in kept}
    sizes = {}
    for name, key in keys.items():
        wanted, saved = variables.all[name].spec, checkpoint.entries[key].spec
        sizes[name] = 8
        for size in saved.shape or ():
            sizes[name] *= size or 0
        if wanted.dtype != saved.dtype or not wanted.admits([size or 0 for size in saved.shape or ()]):
            raise InputError(
                f"variable {name} is {wanted}, but {saved} in {checkpoint.prefix}", "it is another model's checkpoint"
            )
    for names in _batches(sizes):
        cancel.check()
        values = session.worker.fetch(native.checkpoints.read, checkpoint.prefix, [keys[name] for name in names])[1]
        variables.write(dict(zip(names, values, strict=True)))
    left = [name for name in variables.all if name not in keys and name not in kept]
    return [f"the checkpoint lacks {counted(len(left), 'variable')}: {listed(left)}"] if left else []


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for name, size in sizes.items():
        if batch and total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(name)
        total += size
    if batch:
        yield batch


def _tables(graph: Graph) -> list[str]:
    """Those that can change. Filling any other again does nothing, or fails if it is another model's."""
    return [name for name, op in graph.ops.items() if op.startswith("Mutable") and "HashTable" in op]


def _filled_tables(session: Session) -> list[str]:
    graph = session.model.graph
    if not (tables := _tables(graph)):
        return []

    def add() -> Step:
        scope = session.scope()
        ops = ["LookupTableSizeV2" if graph.ops[name].endswith("V2") else "LookupTableSize" for name in tables]
        nodes = [make_node(scope + name, op, [name]) for name, op in zip(tables, ops, strict=True)]
        session.extend(nodes)
        return Step(session, [], [Ref(node.name) for node in nodes])

    return [name for name, size in zip(tables, session.once(_filled_tables, add).run(), strict=True) if size.array]


def _sparing(graph: Graph, targets: Sequence[str], kept: Collection[str]) -> list[str]:
    """The members of the groups `targets`, without those that set something in `kept`."""
    members, groups, seen = [], list(targets), set(targets)
    while groups:
        name = groups.pop()
        inputs = graph.inputs(name)
        if graph.ops[name] == "NoOp":
            groups += [ref.node for ref in inputs if ref.node not in seen]
            seen.update(ref.node for ref in inputs)
        elif not (inputs and inputs[0].output != CONTROL and graph.origin(inputs[0]).node in kept):
            members.append(name)
    return members
