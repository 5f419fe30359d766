"""The recorder of eager ops and calls, which serves both gradients and `def`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tfsh._cancel import Cancel
from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import make_node, shape_proto
from tfsh._graph.graph import Ref
from tfsh._model.model import Model
from tfsh._runtime.eager.context import Eager, Operation
from tfsh._runtime.eager.handles import Held, state_of
from tfsh._runtime.workspace import Part, Workspace
from tfsh._values.tensor import Tensor

_NONE: Mapping[Any, Any] = MappingProxyType({})


class Entry(NamedTuple):
    """One recorded op. Values are told apart by identity, as TensorFlow's tape tells tensors apart."""

    node: protos.NodeDef  # with no name and no inputs
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    names: Sequence[str] = ("output",)
    stateful: bool = False
    functions: fn.Functions = _NONE  # those that it may call, as they were then
    before: Mapping[int, Held] = _NONE  # by input: a copy of each variable, as it was then
    captures: Mapping[int, Ref] = _NONE  # by input: the node of the model that it is a copy of


class Tape(Part):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.recording = False
        self.entries: list[Entry] = []
        self.captured_from: Model | None = None
        self._labels: dict[int, tuple[str, Tensor]] = {}
        self._derived: dict[int, list[Entry]] = {}  # for the command in hand

    def clear(self) -> None:
        self.recording, self.entries, self._derived = False, [], {}
        self._labels, self.captured_from = {}, None

    def named(self, tensor: Tensor, reference: str) -> None:
        """Remember the stored name that a value was used by, since `let` may give that name to another."""
        name = reference.strip("${}")
        if self.recording and name in self.workspace.stored:
            self._labels.setdefault(id(tensor), (name, tensor))

    def label(self, tensor: Tensor) -> str | None:
        stored = (name for name, each in dict(self.workspace.stored).items() if each is tensor)
        return self._labels[id(tensor)][0] if id(tensor) in self._labels else next(stored, None)

    def library_lost(self) -> list[str]:
        """Plain values outlive the library, and so does a recording of nothing else."""
        if not any(each.dtype.kind == "opaque" or state_of(each) for entry in self.entries for each in entry.inputs):
            return []
        self.clear()
        return ["the tape"]

    def derive(self, result: Tensor, source: Tensor, positions: Tensor | None = None) -> None:
        """Note that an argument is `source` converted, or its elements at the flat `positions`."""
        if not self.recording or result is source:
            return
        entries, value = [], source
        if positions is not None:
            flat, int32 = Tensor(source.dtype, source.array.reshape(-1)), dtypes.INT32
            value = result if result.dtype == source.dtype else Tensor(source.dtype, flat.array[positions.array])
            shape, axis = Tensor(int32, np.array([-1], np.int32)), Tensor(int32, np.array(0, np.int32))
            gather = make_node("", "GatherV2", Tparams=source.dtype, Tindices=dtypes.INT64, Taxis=int32, batch_dims=0)
            entries.append(Entry(make_node("", "Reshape", T=source.dtype, Tshape=int32), [source, shape], [flat]))
            entries.append(Entry(gather, [flat, positions, axis], [value]))
        if value is not result:
            entries.append(Entry(make_node("", "Cast", SrcT=source.dtype, DstT=result.dtype), [value], [result]))
        self._derived[id(result)] = entries

    def keep(self, result: Tensor) -> None:
        """Record how `result` was derived, if it was."""
        self.entries += self._derived.pop(id(result), ())

    @contextmanager
    def step(self, operation: Operation, cancel: Cancel, queued: bool) -> Iterator[list[Tensor]]:
        """Around running `operation`. Put its results in the list; a failure records nothing."""
        outputs: list[Tensor] = []
        if not self.recording:
            yield outputs
            return
        eager, before = self.workspace.part(Eager), {}
        for at, each in enumerate(operation.inputs):
            if isinstance(each, Held) and each.holds and _reads(operation, eager):
                if queued:
                    raise InputError("the tape cannot read a variable in queued work", "leave out --async")
                before[at] = copy_variable(eager, each, cancel)
        yield outputs
        if not operation.inputs and any(each.dtype == dtypes.RESOURCE for each in outputs):
            return  # a new variable or table is an input of the recording, not a part of it
        names = fn.reachable([operation.node], eager.functions)
        functions = {name: eager.functions[name] for name in names}
        for each in operation.inputs:
            self.keep(each)
        self._derived = {}
        self.captured_from = self.workspace.model if operation.captures else self.captured_from
        captures = dict(enumerate(operation.captures, len(operation.inputs) - len(operation.captures)))
        self.entries.append(
            Entry(
                operation.node,
                operation.inputs,
                outputs,
                operation.outputs,
                operation.definition.is_stateful,
                functions,
                before,
                captures,
            )
        )


def _reads(operation: Operation, eager: Eager) -> bool:
    name = operation.definition.name
    calls = any(fn.mentioned(operation.node, eager.functions))
    return calls or name in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")


def new_variable(eager: Eager, value: Tensor, cancel: Cancel) -> Held:
    (variable,) = eager.op("VarHandleOp", [], cancel, dtype=value.dtype, shape=shape_proto(value.shape))
    eager.op("AssignVariableOp", [variable, value], cancel, dtype=value.dtype)
    return variable


def read_variable(eager: Eager, variable: Held, cancel: Cancel) -> Held:
    return eager.op("ReadVariableOp", [variable], cancel, dtype=variable.holds and variable.holds.dtype)[0]


def copy_variable(eager: Eager, variable: Held, cancel: Cancel) -> Held:
    """TensorFlow shares the memory until one of the two is written to."""
    return new_variable(eager, read_variable(eager, variable, cancel), cancel)
