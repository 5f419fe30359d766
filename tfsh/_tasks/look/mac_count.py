"""Count the multiply-adds of one run, node by node."""

from __future__ import annotations

from collections import Counter
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from tfsh._graph.graph import CONTROL, TensorRef
from tfsh._graph.opaque import holds_module, is_module_op
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._runtime.client import Client
from tfsh._tasks.look.layers import macs
from tfsh._tasks.look.layers.flow import DataFlow, data_flow
from tfsh._tasks.look.shapes import RunShapes
from tfsh._tasks.request import PreparedRun, RunRequest, prepare, read_feeds, resolve_request

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


class UncountedNode(TypedDict):
    """A node that may do much work but whose multiply-adds could not be counted, with the reason."""

    name: str
    path: str
    op: str
    reason: str


class MacCounts(NamedTuple):
    """The multiply-adds of each node in one run, with the feeds and shapes that they were counted for.

    Nodes are named by call path. One in a loop counts for all its iterations, and one that did not run counts as 0.
    """

    feeds: dict[str, Tensor]
    shapes: RunShapes
    flow: DataFlow
    macs: dict[str, int]
    uncounted: list[UncountedNode]


def mac_count(client: Client, request: RunRequest) -> MacCounts:
    """Count the multiply-adds of the request's run, generating any missing feeds.

    Neither the weights nor a session are needed, unless a shape can only be found by running.
    """
    run, feeds = _resolve_with_feeds(client, request)
    client.start_clock(request.timeout)
    return _count(feeds, RunShapes(client, run.endpoints, feeds, strict=bool(request.feeds or request.files)))


def mac_count_of(client: Client, prepared: PreparedRun) -> MacCounts:
    """Count the multiply-adds of a prepared run that is known to work."""
    return _count(prepared.feeds, RunShapes(client, prepared.plan.resolved.endpoints, prepared.feeds, strict=False))


def _resolve_with_feeds(client: Client, request: RunRequest) -> tuple[ResolvedRun, dict[str, Tensor]]:
    """Resolve the request and read its feeds like `prepare`, but without a session where that is possible."""
    names = client.names(request.sig, running=True)
    spec_of = partial(declared_feed, names)
    if any(spec_of(name).dtype is None for name in request.feeds):  # only the library knows an inner tensor's dtype
        prepared = prepare(client, request, generate=True)
        return prepared.plan.resolved, prepared.feeds
    resolved = resolve_request(client, request, generate=True)
    specs = {name: spec_of(name) for name in resolved.run.endpoints.feeds}
    return resolved.run, read_feeds(resolved, specs)


def _count(feeds: dict[str, Tensor], shapes: RunShapes) -> MacCounts:
    names, flat = shapes.names, shapes.names.flat
    flow = data_flow(names, shapes.endpoints.roots, dict.fromkeys(shapes.endpoints.feeds.values()))
    counts = MacCounts(feeds, shapes, flow, {}, [])
    rule_for, is_heavy = cache(macs.rule_for), cache(macs.is_heavy)
    is_known = cache(lambda op: op in flat.functions or is_module_op(op) or names.lookup(op) is not None)
    for name in flow.computed[len(flow.inputs) :]:
        op, reason = flat.ops[name], None
        if rule := rule_for(op):
            if (count := _multiply_adds(shapes, name, rule)) is None:
                reason = "its shapes are not known"
            else:
                counts.macs[name] = count
        elif holds_module(op):
            reason = "its ops are inside a compiled module"
        elif is_heavy(op) or (is_module_op(op) and macs.hides_work_in_module(flat.nodes[name])):
            reason = "there is no rule for this op"
        elif not is_known(op):
            reason = "the library lacks this op"
        elif flat.functions and macs.hides_work(flat.nodes[name], flat.functions):
            reason = "it runs a function that cannot be inlined"
        if reason:
            counts.uncounted.append({"name": names.short_name(name), "path": name, "op": op, "reason": reason})
    return counts


def _multiply_adds(shapes: RunShapes, name: str, rule: macs.MacRule) -> int | None:
    """Return the node's multiply-adds over all its executions, or None if its shapes are not known."""
    flat = shapes.names.flat
    node = flat.nodes[name]
    if not macs.multiplies(node):
        return 0
    inputs = [ref for ref in flat.inputs(name) if ref.output != CONTROL]
    if max(rule.operands) >= len(inputs):
        return None
    runs = shapes.per_execution(name, [TensorRef(name) if at == macs.OUTPUT else inputs[at] for at in rule.operands])
    if runs is None:
        return None
    return sum(times * rule.count(node, *operands) for operands, times in Counter(runs).items())
