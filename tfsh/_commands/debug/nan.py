"""nan: find where the first NaN or infinity comes from."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tfsh._analysis.nan import Origin, Search
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply
from tfsh._commands.kit.options import SIG, STEPS, TARGET, TIMEOUT, VALUES
from tfsh._commands.kit.words import run_request
from tfsh._graph import flow
from tfsh._graph.attrs import attr
from tfsh._graph.rewrite.replica import owner
from tfsh._runtime.session.probe import Trial, trial
from tfsh._tasks.request import prepare
from tfsh._values.blocks import blocks, native, position
from tfsh._values.document import json_values
from tfsh._values.stats import summarize
from tfsh._values.tensor import Tensor
from tfsh._views.nan import nan_view

Document = dict[str, Any]

# Ops whose inputs, once broadcast, line up with their output.
_ELEMENTWISE = re.compile(
    r"(Add|AddN|AddV2|Sub|Mul|(Real|Floor|Truncate)?(Div|Mod)|Pow|Square|SquaredDifference|R?[sS]qrt|Reciprocal|Inv"
    r"|Log|Log1p|Exp|Expm1|A?([cC]os|[sS]in|[tT]an)h?|Xlogy|Xlog1py|Xdivy|Lgamma|Digamma|Erfinv|Ndtri|Igammac?|Zeta"
    r"|Cast|(Sqrt|Rsqrt|Reciprocal)Grad|Assign(Add|Sub)(VariableOp)?)$"
)


def _brief(attempt: Trial, origin: Origin) -> Document:
    document = {**attempt.identify(origin.ref), "kind": origin.kind, "reaches_output": origin.reaches}
    if origin.loop is not None:
        node = attempt.replica.flat.nodes.get(origin.loop)
        if node is not None and node.op in flow.LOOPS:
            document["loop"] = {"name": attempt.names.short(origin.loop), "body": attr(node, "body").func.name}
        else:
            document["loop"] = {"name": flow.loop_name(origin.loop), "body": None}
    counts = origin.counts
    return {**document, "nan": counts.nan, "pos_inf": counts.pos_inf, "neg_inf": counts.neg_inf}


def _first_bad(tensor: Tensor) -> tuple[int, ...] | None:
    done = 0
    for block in blocks(tensor.array):
        if not (finite := np.isfinite(native(block))).all():
            return position(done + int(finite.argmin()), tensor.shape)
        done += len(block)
    return None


def _summary(tensor: Tensor, index: tuple[int, ...] | None) -> Document:
    """With the element that broadcasts to `index`."""
    figures = summarize(tensor)._asdict()
    document = {**tensor.spec.document(), **{key: figures[key] for key in figures if key not in ("bytes", "histogram")}}
    if index is not None and len(tensor.shape) <= len(index):
        own = [
            min(at, size - 1) for at, size in zip(index[len(index) - len(tensor.shape) :], tensor.shape, strict=True)
        ]
        document["value"] = json_values(np.asarray(tensor.array[tuple(own)], tensor.array.dtype), tensor.dtype)
    return document


def _explain(attempt: Trial, origin: Origin) -> tuple[Document, dict[str, Tensor]]:
    """The culprit, and its inputs and output by name."""
    replica = attempt.replica
    sources = [] if origin.kind == "loop" else replica.inputs[owner(origin.ref)]
    sources = [ref for ref in sources if (dtype := replica.types.get(ref)) and dtype.kind != "opaque"]
    values = attempt.fetch([*sources, origin.ref])
    document, index = _brief(attempt, origin), _first_bad(values[origin.ref])
    output = _summary(values[origin.ref], index)
    lined_up = index if _ELEMENTWISE.match(document["op"]) else None
    inputs = [{**attempt.identify(ref), **_summary(values[ref], lined_up)} for ref in sources]
    tensors = {document["name"]: values[origin.ref]}
    tensors.update((each.get("variable", each["name"]), values[ref]) for each, ref in zip(inputs, sources, strict=True))
    details = {"index": None if index is None else list(index), "value": output.pop("value", None)}
    return {**document, **details, "output": output, "inputs": inputs}, tensors


def _nan(context: Context, args: Args) -> Reply:
    request = prepare(context, run_request(context, args))
    tensors: dict[str, Tensor] = {}
    with context.progress("searching"):
        attempt = trial(request.plan, "health")
        with attempt.using(request.feeds, args.seed, context.start_clock(args.timeout)):
            gauges = attempt.measure()
            search = Search(attempt.replica, gauges, attempt.fetches.values())
            origins = search.origins()
            culprits = [each for each in origins if each.reaches or not each.deliberate]
            document: Document = {"found": False, "tensor": None, "op": None}
            if culprits:
                details, tensors = _explain(attempt, culprits[0])
                later = search.first_nan(culprits[0])
                document = {"found": True, **details, "becomes_nan": later and attempt.identify(later)}
                context.recent.results = {name: tensor.detached() for name, tensor in tensors.items()}
    document.update(
        outputs=[name for name, ref in attempt.fetches.items() if search.spoiled(ref)],
        others=[_brief(attempt, each) for each in culprits[1:]],
        harmless=[_brief(attempt, each) for each in origins if each.deliberate and not each.reaches],
        checked=len(gauges),
    )
    for note in attempt.notes():
        context.note(note)
    return Reply(document, lambda screen: nan_view(document, tensors, screen), int(bool(culprits)))


COMMAND = Command(
    "nan",
    "Debug",
    "Find the op, feed or weight behind the first NaN or infinity",
    _nan,
    [STEPS],
    [SIG, TARGET, TIMEOUT, *VALUES],
    ["nan image=rand", "nan scores image=full(1e38)"],
    """It takes the arguments of `run`, looks inside functions and branches, and exits 1 if it finds something. A
    constant or a -inf mask that reaches no output is not counted. Variables stay as they were, and random ops draw from
    --seed. Afterwards the bad tensor and its inputs are the last results, as in: print ${conv1/Conv2D}[0, 0]""",
)
