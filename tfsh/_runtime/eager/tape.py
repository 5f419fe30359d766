"""Record eager ops and function calls on a tape, from which tfsh computes gradients and `def` builds functions."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tfsh._cancel import CancelToken
from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import shape_proto
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.graph import TensorRef
from tfsh._model.model import Model
from tfsh._runtime.eager.context import EagerExecutor, EagerOperation
from tfsh._runtime.eager.handles import EagerHandle, state_of
from tfsh._runtime.workspace import Workspace, WorkspaceExtension
from tfsh._values.tensor import Tensor

_EMPTY: Mapping[Any, Any] = MappingProxyType({})


class TapeEntry(NamedTuple):
    """One recorded op. Values are told apart by identity, as TensorFlow's tape tells tensors apart."""

    node: protos.NodeDef  # with no inputs
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    names: Sequence[str] = ("output",)
    stateful: bool = False
    functions: fn.Functions = _EMPTY  # those that it may call, as they were then
    variables_before: Mapping[int, EagerHandle] = _EMPTY  # by input: a copy of each variable, as it was then
    captures: Mapping[int, TensorRef] = _EMPTY  # by input: the node of the model that it is a copy of


class TapeSnapshot(NamedTuple):
    """An immutable snapshot of the tape, which a task can read while other clients go on recording."""

    recording: bool = False
    entries: tuple[TapeEntry, ...] = ()
    labels: Mapping[int, tuple[str, Tensor]] = _EMPTY  # by id; holding the value keeps its id from being used again
    captured_from: Model | None = None
    generation: object = None  # new with each `tape start`, so that an op that began before it is not recorded after it

    def label(self, tensor: Tensor, stored: Mapping[str, Tensor]) -> str | None:
        """Return the stored name by which a value was used, or else one that it has now."""
        if id(tensor) in self.labels:
            return self.labels[id(tensor)][0]
        return next((name for name, each in dict(stored).items() if each is tensor), None)


class EagerTape(WorkspaceExtension):
    """The workspace's tape. All clients share it, since each one-shot command of a named session is a client.

    Every change replaces `record` under the lock. Nothing else is locked or waited for while that is held.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.record = TapeSnapshot()
        self._lock = threading.Lock()

    @property
    def recording(self) -> bool:
        """Whether eager ops are being recorded."""
        return self.record.recording

    def clear(self, *, recording: bool = False) -> TapeSnapshot:
        """Discard what was recorded, and start or stop recording. Return the new snapshot."""
        with self._lock:
            self.record = TapeSnapshot(recording, generation=object())
            return self.record

    def switch(self, *, recording: bool) -> TapeSnapshot:
        """Stop or resume recording, and keep what was recorded."""
        with self._lock:
            self.record = self.record._replace(recording=recording)
            return self.record

    def library_lost(self) -> list[str]:
        """Clear the tape if it needs handles that died with the worker. A tape of plain values survives."""
        inputs = [each for entry in self.record.entries for each in entry.inputs]
        if not any(each.dtype.kind == "opaque" or state_of(each) for each in inputs):
            return []
        self.clear()
        return ["the tape"]

    def add(self, pending: PendingTapeEntries) -> None:
        """Append all of one command's entries together, unless the tape was cleared while the command ran."""
        with self._lock:
            record = self.record
            if pending.recording and pending.generation is record.generation:
                self.record = record._replace(
                    entries=(*record.entries, *pending.entries),
                    labels={**pending.labels, **record.labels},
                    captured_from=pending.captured_from or record.captured_from,
                )


class PendingTapeEntries:
    """The entries that one command will add to the tape if it succeeds.

    It does nothing unless the tape was recording when the command began.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        record = workspace.extension(EagerTape).record
        self.recording, self.generation = record.recording, record.generation
        self.entries: list[TapeEntry] = []
        self.labels: dict[int, tuple[str, Tensor]] = {}
        self.captured_from: Model | None = None
        self._derived: dict[int, list[TapeEntry]] = {}

    def named(self, tensor: Tensor, name: str) -> None:
        """Remember the stored name by which a value was used, since `let` may later give that name to another value."""
        if name in self._workspace.stored:
            self.labels.setdefault(id(tensor), (name, tensor))

    def derive(self, result: Tensor, source: Tensor, positions: Tensor | None = None) -> None:
        """Prepare entries that derive `result` from `source`: by a cast, or by picking the flat `positions`."""
        if not self.recording or result is source:
            return
        builder, int32 = GraphBuilder(), dtypes.INT32
        value, steps = source, []
        if positions is not None:
            flat = source.reshaped((-1,))
            value = result if result.dtype == source.dtype else Tensor(source.dtype, flat.array[positions.array])
            builder.node("Reshape", T=source.dtype, Tshape=int32)
            steps.append(([source, Tensor(int32, np.array([-1], np.int32))], flat))
            builder.node("GatherV2", Tparams=source.dtype, Tindices=dtypes.INT64, Taxis=int32, batch_dims=0)
            steps.append(([flat, positions, Tensor(int32, np.array(0, np.int32))], value))
        if value is not result:
            builder.node("Cast", SrcT=source.dtype, DstT=result.dtype)
            steps.append(([value], result))
        entries = [
            TapeEntry(node, inputs, [output]) for node, (inputs, output) in zip(builder.new_nodes, steps, strict=True)
        ]
        self._derived[id(result)] = entries

    def keep(self, results: Sequence[Tensor]) -> None:
        """Record the entries that `derive` prepared for `results`. Conversions that were only tried are left out."""
        for each in results:
            self.entries += self._derived.pop(id(each), ())

    def commit(self) -> None:
        """Add the entries to the workspace's tape."""
        self._workspace.extension(EagerTape).add(self)

    @contextmanager
    def step(
        self, operation: EagerOperation, model: Model, cancel: CancelToken, queued: bool
    ) -> Iterator[list[Tensor]]:
        """Record `operation`, which the block runs. Put its results in the yielded list. A failure records nothing."""
        outputs: list[Tensor] = []
        if not self.recording:
            yield outputs
            return
        eager, before = self._workspace.extension(EagerExecutor), {}
        known = dict(eager.functions)
        for at, each in enumerate(operation.inputs):
            if isinstance(each, EagerHandle) and each.holds and _may_read_variable(operation, known):
                if queued:
                    raise InputError("the tape cannot read a variable in queued work", "leave out --async")
                before[at] = copy_variable(eager, each, cancel)
        yield outputs
        if not operation.inputs and any(each.dtype == dtypes.RESOURCE for each in outputs):
            return  # a new variable or table is an input of the recording, not a part of it
        self.keep(operation.inputs)
        self.captured_from = model if operation.captures else None
        entry = TapeEntry(
            operation.node,
            operation.inputs,
            outputs,
            operation.outputs,
            operation.definition.is_stateful,
            functions={name: known[name] for name in fn.reachable_functions([operation.node], known) if name in known},
            variables_before=before,
            captures=dict(enumerate(operation.captures, len(operation.inputs) - len(operation.captures))),
        )
        self.entries.append(entry)
        self.commit()


def _may_read_variable(operation: EagerOperation, functions: fn.Functions) -> bool:
    """Return whether the operation may read the value of a variable."""
    name = operation.definition.name
    calls = any(fn.referenced_functions(operation.node, functions))
    return calls or name in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")


def new_variable(eager: EagerExecutor, value: Tensor, cancel: CancelToken) -> EagerHandle:
    """Create an eager variable with the initial `value`, and return its handle."""
    (variable,) = eager.op("VarHandleOp", [], cancel, dtype=value.dtype, shape=shape_proto(value.shape))
    eager.op("AssignVariableOp", [variable, value], cancel, dtype=value.dtype)
    return variable


def read_variable(eager: EagerExecutor, variable: EagerHandle, cancel: CancelToken) -> EagerHandle:
    """Return the current value of an eager variable."""
    return eager.op("ReadVariableOp", [variable], cancel, dtype=variable.holds and variable.holds.dtype)[0]


def copy_variable(eager: EagerExecutor, variable: EagerHandle, cancel: CancelToken) -> EagerHandle:
    """Create a copy of an eager variable. TensorFlow shares the memory until one of the two is written to."""
    return new_variable(eager, read_variable(eager, variable, cancel), cancel)
