"""Build nodes that reduce a tensor to a few numbers as soon as it is computed, and record those inside loops."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import shape_proto
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, RESOURCE, DType
from tfsh._graph.graph import TensorRef
from tfsh._graph.rewrite.frames import Loops
from tfsh._graph.rewrite.loop_recorder import LoopValueRecorder, RecordedLoopValues
from tfsh._values.tensor import Array, Tensor

# health: [0, elements, -Inf, +Inf, NaN], of floating-point tensors.  shape: the shape.
# size: the shape too, but in a loop the number of elements over all iterations.
# range: what DebugNumericSummary gives, of tensors that hold real numbers.
SummaryKind = Literal["health", "size", "shape", "range"]

HEALTH_WIDTH = 5
_OVERHEAD_ELEMENTS = 64
_MAX_SHAPE_NODES = 2_000
_MAX_TENSORS_PER_SHAPE_NODE = 16
_CONCISE_HEALTH = 3  # a TensorDebugMode


def summary_dtype(kind: SummaryKind) -> DType:
    """Return the dtype of a summary of this kind."""
    return INT64 if kind in ("size", "shape") else FLOAT64


def add_summary(
    builder: GraphBuilder, kind: SummaryKind, name: str, tensor: TensorRef, dtype: DType
) -> TensorRef | None:
    """Add nodes that summarise `tensor`, and return the summary. Return None if the kind does not suit the dtype."""
    if dtype.kind == "opaque":
        return None
    if kind in ("size", "shape"):
        return builder.node("Shape", tensor, name=name, T=dtype, out_type=INT64)
    if kind == "range":
        if dtype.kind in ("string", "complex") or dtype.name != dtype.storage:
            return None
        if dtype not in (FLOAT32, FLOAT64):
            tensor, dtype = builder.node("Cast", tensor, name=f"{name}/wide", SrcT=dtype, DstT=FLOAT32), FLOAT32
        return builder.node("DebugNumericSummary", tensor, name=name, T=dtype, tensor_name="tensor:0")
    if dtype.kind not in ("float", "complex"):
        return None
    plain = FLOAT64 if dtype.size == 16 else FLOAT32
    if dtype.kind == "complex":
        tensor, dtype = builder.node("Bitcast", tensor, name=f"{name}/parts", T=dtype, type=plain), plain
    elif dtype.size == 1:
        tensor, dtype = builder.node("Cast", tensor, name=f"{name}/wide", SrcT=dtype, DstT=plain), plain
    mode = {"tensor_debug_mode": _CONCISE_HEALTH, "tensor_id": 0, "output_dtype": FLOAT64}
    return builder.node("DebugNumericSummaryV2", tensor, name=name, attrs=mode, T=dtype)


def add_shapes(
    builder: GraphBuilder, tensors: Mapping[TensorRef, DType], locate: Callable[[TensorRef], TensorRef]
) -> dict[TensorRef, TensorRef]:
    """Add nodes that give the shapes of tensors, which are in execution order and outside loops and branches.

    In a long graph one node serves several tensors, as TensorFlow is slow to set up each node. It keeps them all in
    memory until the last is computed.
    """
    per_node = min(1 + len(tensors) // _MAX_SHAPE_NODES, _MAX_TENSORS_PER_SHAPE_NODE)
    by_dtype: dict[DType, list[TensorRef]] = {}
    for ref, dtype in tensors.items():
        by_dtype.setdefault(dtype, []).append(ref)
    shapes = {}
    for dtype, refs in by_dtype.items():
        for start in range(0, len(refs), per_node):
            group = refs[start : start + per_node]
            node = builder.node("ShapeN", *map(locate, group), N=len(group), T=dtype, out_type=INT64).node
            shapes.update({ref: TensorRef(node, output) for output, ref in enumerate(group)})
    return shapes


class JoinedSummaries(NamedTuple):
    """The summaries of many tensors, joined into one vector. The library is slow to prepare a run of many fetches."""

    tensors: list[TensorRef]  # those that are summarised
    values: TensorRef
    lengths: TensorRef  # of each summary

    def split(self, results: Mapping[TensorRef, Tensor]) -> dict[TensorRef, Array]:
        """Return the summary of each tensor, from a run that fetched `values` and `lengths`."""
        values, ends = results[self.values].array, results[self.lengths].array.cumsum().tolist()
        bounds = pairwise([0, *ends])
        return {ref: values[start:end] for ref, (start, end) in zip(self.tensors, bounds, strict=True)}


def join(builder: GraphBuilder, summaries: Mapping[TensorRef, TensorRef], kind: SummaryKind) -> JoinedSummaries:
    """Add nodes that join the summaries of two or more tensors."""
    count, dtype, axis = len(summaries), summary_dtype(kind), builder.constant(0)
    shapes = builder.node("ShapeN", *summaries.values(), N=count, T=dtype, out_type=INT64)
    lengths = [TensorRef(shapes.node, output) for output in range(count)]
    return JoinedSummaries(
        list(summaries),
        builder.node("ConcatV2", *summaries.values(), axis, N=count, T=dtype, Tidx=dtypes.INT32),
        builder.node("ConcatV2", *lengths, axis, N=count, T=INT64, Tidx=dtypes.INT32),
    )


def total_size(taps: LoopValueRecorder, loops: Loops, shape: TensorRef) -> TensorRef:
    """Add nodes that sum a tensor's size over all iterations, plus the overhead of recording each value."""
    builder, frames = taps.frames.builder, taps.frames
    size = builder.node("Prod", shape, frames.number(0, loops), T=INT64, Tidx=INT64)
    total = builder.private_variable(builder.constant(0, INT64), INT64)
    cost = builder.node("AddV2", size, frames.number(_OVERHEAD_ELEMENTS, loops), T=INT64)
    frames.wait_for(builder.node("AssignAddVariableOp", frames.enter(total, RESOURCE, loops), cost, dtype=INT64), loops)
    return builder.read(total, INT64, after=[taps.done])


def health_table(taps: LoopValueRecorder, loops: Loops, summaries: Sequence[TensorRef]) -> RecordedLoopValues:
    """Add a tap on a table that has a row for each of a loop's health summaries.

    It records only iterations with a new pattern of NaNs and Infs. Which op is to blame depends only on which counts
    are zero, so the other iterations would add nothing.
    """
    frames = taps.frames
    builder, shape = frames.builder, (len(summaries), HEALTH_WIDTH)
    zeros = _doubles(builder, [0.0], shape)
    table = frames.enter(builder.private_variable(zeros, FLOAT64), RESOURCE, loops)
    # The counter arrives when the iteration before has been read.
    after, writes = [frames.counter(loops)], []
    for row, summary in enumerate(summaries):
        inputs = table, frames.number(row, loops), summary
        writes.append(builder.node("ResourceScatterUpdate", *inputs, after=after, dtype=FLOAT64, Tindices=INT64))
    filled = builder.read(table, FLOAT64, after=[builder.node("ControlTrigger", after=writes)])
    frames.wait_for(builder.assign(table, frames.enter(zeros, FLOAT64, loops), FLOAT64, after=[filled]), loops)
    return taps.add_first(filled, FLOAT64, loops, _pattern(taps, filled, shape, loops))


def evidence(
    taps: LoopValueRecorder, loops: Loops, summary: TensorRef, tensors: Sequence[tuple[TensorRef, DType]]
) -> list[RecordedLoopValues]:
    """Add taps that record `tensors` in each iteration where a health summary has a new pattern of NaNs and Infs."""
    builder = taps.frames.builder
    pattern = _pattern(taps, summary, (HEALTH_WIDTH,), loops)
    is_bad = builder.node("Cast", pattern, SrcT=INT64, DstT=BOOL)
    key = TensorRef(builder.node("Switch", pattern, is_bad, T=INT64).node, 1)
    return [taps.add_first(ref, dtype, loops, key) for ref, dtype in tensors]


def _pattern(taps: LoopValueRecorder, health: TensorRef, shape: tuple[int, ...], loops: Loops) -> TensorRef:
    """Add a hash of which NaN and Inf counts are nonzero. It is 0 if they are all zero."""
    frames, draw = taps.frames, random.Random(0).random
    builder, rows = frames.builder, shape[0] if len(shape) > 1 else 1
    weights = _doubles(builder, [weight for _ in range(rows) for weight in (0, 0, draw(), draw(), draw())], shape)
    weighted = builder.node(
        "Mul", builder.node("Sign", health, T=FLOAT64), frames.enter(weights, FLOAT64, loops), T=FLOAT64
    )
    axes = frames.enter(builder.constant(list(range(len(shape)))), dtypes.INT32, loops)
    return builder.node("Bitcast", builder.node("Sum", weighted, axes, T=FLOAT64), T=FLOAT64, type=INT64)


def _doubles(builder: GraphBuilder, values: Sequence[float], shape: tuple[int, ...]) -> TensorRef:
    """Add a float64 constant. If there are too few `values` for the shape, the last one fills the rest."""
    value = protos.TensorProto(dtype=FLOAT64.enum, tensor_shape=shape_proto(shape), double_val=values)  # type: ignore[arg-type]
    return builder.tensor(value)
