"""Validate the user's fetches and feeds by the rules of `run`, without loading the model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import TYPE_CHECKING

from tfsh._errors import InputError, TensorFlowError, counted
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.dtypes import Shape, TensorSpec
from tfsh._graph.graph import INPUT_OPS, TensorRef
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._model.resolve.run import declared_feed, merge_specs
from tfsh._runtime.client import Client
from tfsh._tasks.check.dry_run import DryRunImporter
from tfsh._tasks.check.nodes import NodeChecker
from tfsh._tasks.request import RunRequest
from tfsh._text import quoted

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def refuse_absent_outputs(client: Client, request: RunRequest, importer: DryRunImporter) -> None:
    """Fail if a fetch or a feed names an output that its node does not have."""
    if not (request.fetches or request.feeds):
        return
    endpoints = resolve(client.names(request.sig), request.fetches, list(request.feeds), loops=True)
    names, checker = endpoints.names, NodeChecker(client.model, importer.library, client.options)
    # Only the fetches that were typed count, and not the matches of a glob.
    explicit = {word: ref for word, ref in endpoints.fetches.items() if word in request.fetches}
    for word, ref in [*explicit.items(), *endpoints.feeds.items()]:
        if names.signature_port(word):  # a signature's mistake is reported as a finding instead
            continue
        if names.is_inner(ref):
            node = names.flat.calls.get(ref.node) or names.flat.nodes[ref.node]
        else:
            node = client.model.graph.nodes[ref.node]
        outputs, short = checker.inspect(node).outputs, names.short_name(ref.node)
        if outputs is None or ref.output < len(outputs):
            continue
        if not outputs and word in explicit and ":" not in word:  # `run` takes such an op for a target
            continue
        if not outputs:
            raise InputError(f"{short} has no outputs", f"check it as a target: check ^{quoted(short)}")
        message = f"{short} has {counted(len(outputs), 'output')}, so there is no {short}:{ref.output}"
        raise InputError(message, code="OUT_OF_RANGE")


def read_given_feeds(
    client: Client, request: RunRequest, importer: DryRunImporter, *, imports: bool
) -> dict[str, Tensor]:
    """Read the request's feeds and files, and fail if one does not fit its tensor.

    With `imports`, the library may be given the graph, to infer the shapes that the file does not declare.
    """
    if not (request.feeds or request.files):
        return {}
    from tfsh._feeds.evaluate import evaluate_feeds

    names = client.names(request.sig)

    @cache
    def spec_of(name: str) -> TensorSpec:
        return _feed_spec(names, name, importer, imports)

    from_files = request.read_files(list(names.inputs), spec_of)
    specs = {name: spec_of(name) for name in [*from_files, *request.feeds]}
    return evaluate_feeds(names, request.feeds, specs, from_files)


def _feed_spec(names: NameResolver, name: str, importer: DryRunImporter, imports: bool) -> TensorSpec:
    """Return the dtype and shape that a value fed to `name` must have."""
    names = names.inline_for([name], loops=True)
    declared, ref = declared_feed(names, name), names.tensor(name, "feed")
    graph = names.graph_for([ref])
    node = graph.nodes[ref.node]
    dtype = declared.dtype or OpCatalog(importer.library.ops.get, graph.functions).dtype(node, ref.output)
    if node.op in INPUT_OPS or names.is_inner(ref) or not imports:
        return TensorSpec(dtype, declared.shape)
    return merge_specs(TensorSpec(dtype, _inferred_shape(names, ref, graph.needed([ref]), importer)), declared)


def _inferred_shape(
    names: NameResolver, ref: TensorRef, needed: Collection[str], importer: DryRunImporter
) -> Shape | None:
    nodes = [names.model.graph.nodes[name] for name in needed]
    try:
        return importer.shapes(importer.importable(names.model, nodes), [ref.node])[ref.node][ref.output]
    except (InputError, TensorFlowError):  # a graph that cannot be imported has a finding of its own
        return None


def with_feeds_read(request: RunRequest, feeds: Mapping[str, Tensor]) -> RunRequest:
    """Return the request with the feeds that were read, since a pipe cannot be read twice."""
    if not feeds:
        return request
    from tfsh._feeds.user_values import ShapelessFeed, tensor_feed

    generators = {name: feed for name, feed in request.feeds.items() if isinstance(feed, ShapelessFeed)}
    return request._replace(
        feeds={**{name: tensor_feed(tensor) for name, tensor in feeds.items()}, **generators}, files=()
    )
