"""Index a model for the browser: its tree of items, and the edges, shapes and names of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from tfsh._errors import InputError
from tfsh._graph.catalog import variable_spec
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, TensorRef
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._model.resolve.run import ResolvedRun
from tfsh._shell.unique import unique
from tfsh._tasks.look import edges
from tfsh._tasks.look.layers.flow import data_flow, only_forwards
from tfsh._tasks.look.layers.folding import layers
from tfsh._tasks.look.layers.outline import ModelOutline, OutlineItem
from tfsh._tasks.request import RunRequest

MAX_EDGES = 200  # inputs, or consumers, that are listed for one item
_MAX_SCOPE_ITEMS = 4000  # finding the edges and ops of a larger scope would delay a key press


class GraphIndex:
    """The tree of a model's items, with lookups for their edges, shapes and names.

    Every pass over the whole graph is made here, once, so that no key press has to wait for one. A "supply" item is a
    weight or constant, a "family" groups neighbours with similar names, and "rest" holds the nodes that the outputs do
    not need.
    """

    def __init__(self, names: NameResolver, request: RunRequest) -> None:
        if names.model.source.format == "checkpoint":
            raise InputError("a checkpoint has no nodes", "`vars` lists what it holds")
        fetches = request.fetches or (() if request.targets else list(names.outputs))
        feeds = list(request.feeds)
        if any(names.model.graph.ops.get(port.ref.node) not in PLACEHOLDERS for port in names.inputs.values()):
            # The tree must begin where the values and overlays do.
            feeds += ResolvedRun(names, fetches, feeds, request.targets, loops=True).required_feeds
        self.endpoints = resolve(names, fetches, feeds, request.targets, loops=True)
        self.names = self.endpoints.names.inline_needed_by(self.endpoints.roots, loops=True)
        self.flat = self.names.flat
        endpoints = self.endpoints.in_flat_graph(self.flat)
        self.outline = ModelOutline(
            self.names, data_flow(self.names, endpoints.roots, dict.fromkeys(endpoints.feeds.values()))
        )
        self.layers = layers(self.outline)
        self.outline.add_rest()
        self.order = list(self.outline.root.walk())[1:]  # from top to bottom, with everything unfolded
        if not self.order:
            raise InputError("the model has no graph", "`funcs` lists its functions")
        self.position = {item: at for at, item in enumerate(self.order)}  # in `order`
        self.inferred: Callable[[TensorRef], TensorSpec] | None = None  # TensorFlow's shape inference, once it has run
        self._nodes = {item.path: item for item in self.order if item.is_node}
        self._sources = {path: self._find_sources(path) for path in self._nodes}
        self._users: dict[str, list[str]] = {}
        for path, refs in self._sources.items():
            for ref in refs:
                self._users.setdefault(ref.node, []).append(path)
        self.results: dict[str, dict[str, TensorRef]] = {}  # for each node, the outputs of the model that it gives
        for key, root in endpoints.fetches.items():
            for ref in [root] if root.node in self._nodes else self._find_sources(root.node):
                self.results.setdefault(ref.node, {})[key] = ref

    def _find_sources(self, path: str) -> list[TensorRef]:
        """Return a node's inputs, from the data flow unless that omits a control edge or back edge."""
        refs, inputs = self.outline.flow.sources.get(path), self.flat.nodes[path].input
        has_control_input = path not in self.flat.inner and inputs and inputs[-1].startswith("^")
        if refs is None or has_control_input or any(ref.node not in self._nodes for ref in refs):
            return edges.sources(self.flat, path, partial(only_forwards, self.flat))
        return refs

    def node(self, path: str) -> OutlineItem | None:
        """Return the item of the node at `path`, or None if there is no such node."""
        return self._nodes.get(path)

    def end(self, item: OutlineItem) -> int:
        """Return the position in `order` just after the last descendant of `item`."""
        while item.children:
            item = item.children[-1]
        return self.position[item] + 1

    def members(self, item: OutlineItem) -> list[OutlineItem] | None:
        """Return a node itself, or the nodes inside a scope. Return None if the scope is too large to scan."""
        start, end = self.position[item], self.end(item)
        if item.is_node:
            return [item]
        return None if end - start > _MAX_SCOPE_ITEMS else [each for each in self.order[start:end] if each.is_node]

    def inputs(self, members: list[OutlineItem]) -> list[TensorRef]:
        """Return the tensors that `members` take from other nodes, up to `MAX_EDGES` + 1 of them."""
        inside = {each.path for each in members}
        return _first_distinct(ref for each in members for ref in self._sources[each.path] if ref.node not in inside)

    def users(self, members: list[OutlineItem]) -> list[TensorRef]:
        """Return the other nodes that consume what `members` compute, up to `MAX_EDGES` + 1 of them.

        Consumers of a layer's weights, such as the saver, are left out.
        """
        inside = {each.path for each in members}
        computing = [each for each in members if each.kind != "supply"] or members
        return _first_distinct(
            TensorRef(user) for each in computing for user in self._users.get(each.path, ()) if user not in inside
        )

    def outputs(self, item: OutlineItem) -> list[TensorRef]:
        """Return an item's output tensors: those of its last node that are used, or else that node's first."""
        path = self.outline.last_node(item).path
        used = {ref for user in self._users.get(path, [])[:20] for ref in self._sources[user][:MAX_EDGES]}
        used.update(self.results.get(path, {}).values())
        return sorted(ref for ref in used if ref.node == path and ref.output != CONTROL) or [TensorRef(path)]

    def spec(self, ref: TensorRef) -> TensorSpec:
        """Return a tensor's dtype and shape, as far as they are known. For a variable, those of its value."""
        if ref.node not in self._nodes or ref.output == CONTROL:
            return TensorSpec()
        if self.flat.ops[ref.node] == "VarHandleOp":
            node = self.flat.nodes[ref.node]
            return variable_spec(node)
        spec = self.inferred(ref) if self.inferred else TensorSpec()
        if spec.dtype is not None and spec.shape is not None:
            return spec
        known = self.names.declared_spec(ref)
        return TensorSpec(spec.dtype or known.dtype, known.shape)

    def edge_target(self, here: OutlineItem, node: OutlineItem) -> OutlineItem:
        """Return the item that an edge from `here` to `node` leads to: that node, or from a layer the node's layer."""
        if here.is_node or node.kind == "supply" or here in node.ancestors():
            return node
        shared = {*here.ancestors(), *self.layers.wrappers}
        scopes = [each for each in node.ancestors() if each not in shared and each.kind not in ("rest", "family")]
        return scopes[-1] if scopes else node  # the outermost

    def title(self, item: OutlineItem) -> str:
        """Return the name to display for an item: its path, without the calls that only wrap the model."""
        if item.kind in ("input", "supply", "rest"):
            return item.label
        name, top = self.layers.name(item), [item, *item.ancestors()][-1]
        return name.removeprefix(f"{top.label}/") if top.kind == "rest" else name

    def name(self, item: OutlineItem) -> str:
        """Return the name by which other commands accept the item's output tensor."""
        return self.names.label(self.outputs(item)[0], "feed" if item.kind == "input" else "fetch")


def _first_distinct(refs: Iterable[TensorRef]) -> list[TensorRef]:
    return list(islice(unique(refs), MAX_EDGES + 1))
