"""Differentiate a tensor of the model's graph, by adding gradient nodes to the session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from tfsh._cancel import CancelToken
from tfsh._errors import InputError, listed
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import PLACEHOLDERS, VARIABLES, TensorRef, parse_ref
from tfsh._graph.rewrite.flat import copy_with_inputs
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._runtime.session.plain_run import UNCOMPILED_HINT, running_copy
from tfsh._runtime.session.plan import RunPlan
from tfsh._runtime.session.queue_waits import QueueWaits
from tfsh._runtime.session.session import GraphSession
from tfsh._runtime.session.step import SessionStep, may_block
from tfsh._runtime.session.traffic import queue_uses
from tfsh._tasks.compute.grad.library import GradientLibrary
from tfsh._tasks.compute.grad.problem import Feeds, GradientProblem
from tfsh._values.compare import differs_only_by_rounding
from tfsh._values.tensor import Tensor

# From this many nodes on, Grappler is turned off. It spends about half a millisecond on each, which is far more than
# it saves in a run or two.
LARGE_GRAPH_NODES = 5000


class GraphProblem(GradientProblem):
    """The derivatives of a tensor of the model's graph.

    Gradient nodes are added to the live graph only when they are complete and have passed a dry run. A large graph
    without state needs nothing from the live session, and runs in a separate one with Grappler off.
    """

    def __init__(
        self,
        library: GradientLibrary,
        session: GraphSession,
        names: NameResolver,
        y: str,
        xs: Sequence[str],
        fed: Mapping[str, DType],
    ) -> None:
        endpoints = resolve(names.inline_for(xs), [y], list(fed))
        graph = endpoints.names.model.graph
        # Grappler may optimise a fed tensor away unless it is a placeholder, so other feeds become placeholders.
        non_placeholders = {
            name: fed[name] for name, ref in endpoints.feeds.items() if graph.ops.get(ref.node) not in PLACEHOLDERS
        }
        x_endpoints = endpoints._replace(feeds={name: endpoints.names.tensor(name, "feed") for name in xs})
        key = (GraphProblem, endpoints.names, y, *fed)
        flat, endpoints = session.once(key, partial(endpoints.inline_all, non_placeholders))
        self.names, self.fed = endpoints.names, endpoints.feeds
        refs = x_endpoints.in_flat_graph(self.names.flat).in_flat_graph(flat).feeds
        (result,) = endpoints.fetches.values()
        builder = library.builder(names.model, session.scope(), flat.nodes)
        builder.restore_calls_with_gradients(flat, [result, *refs.values(), *self.fed.values()])
        x_refs = {name: [ref] if ref in builder.outputs(ref.node) else [] for name, ref in refs.items()}
        super().__init__(builder, y, result, x_refs, set(self.fed.values()))

        needed = flat.needed([result], self.cut)
        builder.notes.update(dict.fromkeys(flat.uncompiled_notes(needed)))
        needed_nodes = [flat.nodes[name] for name in needed]
        self._has_own_session = len(needed) >= LARGE_GRAPH_NODES and self._can_have_own_session(session, needed_nodes)
        self.session = session.unoptimised() if self._has_own_session else session
        is_rewritten = (flat.inner or flat.calls) and not self._has_own_session
        self._locate = session.add_flattened(flat) if is_rewritten else None
        self._added: set[str] = set()

    def _can_have_own_session(self, session: GraphSession, nodes: Sequence[protos.NodeDef]) -> bool:
        """Return whether `nodes` can run in another session: a local default one, with no calls or state."""
        if session.target or session.options.config:
            return False
        if self.builder.functions and fn.reachable_functions(nodes, self.builder.functions):
            return False
        definitions = [self.builder.catalog(op) for op in {node.op for node in nodes}]
        return all(each is not None and not each.is_stateful for each in definitions)

    def require_compiled_result(self, plan: RunPlan, feeds: Mapping[str, Tensor], cancel: CancelToken) -> None:
        """Raise unless y has the value that `plan` gives it. Gradients come from jit_compile functions uncompiled."""
        with running_copy(plan, feeds, cancel, is_uncompiled=True):
            (uncompiled,) = self.values([self.y], {self.fed[name]: tensor for name, tensor in feeds.items()}, cancel)
        (compiled,) = plan.run(feeds, cancel).values()
        if not differs_only_by_rounding(compiled, uncompiled):
            message = (
                f"{self.name} has other values in the copy that tfsh differentiates, so its gradient would be wrong"
            )
            raise InputError(message, UNCOMPILED_HINT, code="UNIMPLEMENTED")

    def describe_node(self, node: str) -> str:
        return f"node {self.names.short_name(node) if node in self.names.flat.nodes else node}"

    def unconnected_error(self, names: Sequence[str]) -> InputError:
        error, graph = super().unconnected_error(names), self.builder.graph
        if any(graph.nodes[ref.node].op in VARIABLES for name in names for ref in self.xs.get(name, ())):
            used = [name for name in graph.needed([self.y], self.cut) if graph.nodes[name].op in VARIABLES]
            error.hint = f"it reads these variables: {listed(used)}" if used else error.hint
        return error

    def _in_session(self, ref: TensorRef) -> TensorRef:
        """Translate a tensor of the flattened graph to its name in the session."""
        return ref if self._locate is None or ref.node.startswith(self.builder.scope) else self._locate(ref)

    def _make_step(self, fetches: Sequence[TensorRef], fed: Sequence[TensorRef]) -> tuple[SessionStep, QueueWaits]:
        """Add the nodes that `fetches` need to the session, and return a step that runs them."""
        builder, session = self.builder, self.session
        needed = [*dict.fromkeys(ref.node for ref in fed), *builder.graph.needed(fetches, set(fed))]
        new = [
            name
            for name in needed
            if name not in self._added and (self._has_own_session or name.startswith(builder.scope))
        ]
        nodes = [self._node_for_session(name) for name in new]
        session_lacks = builder.functions if self._has_own_session else builder.new_functions
        called = fn.reachable_functions(nodes, builder.functions) if session_lacks else ()
        functions = [session_lacks[name] for name in called if name in session_lacks]
        producer = self.names.model.graph_def.versions.producer if self._has_own_session else None
        session.extend(nodes, new_functions=functions, dry_run=not self._has_own_session, producer=producer)
        self._added.update(new)
        used = fn.with_bodies((builder.nodes[name] for name in needed), builder.functions)
        blocks = may_block(node.op for node in used)
        step = SessionStep(session, [self._in_session(ref) for ref in fed], fetches, blocks=blocks)
        return step, QueueWaits(session, queue_uses(builder.graph, needed) if blocks else ())

    def _node_for_session(self, name: str) -> protos.NodeDef:
        """Return a node in the form in which it is added to the session."""
        node = self.builder.nodes[name]
        if self._locate is not None:
            return copy_with_inputs(node, [self._in_session(parse_ref(text)) for text in node.input[:]])
        if node.op == "Const" and name in self.names.model.graph.nodes:  # a large file is read without its values
            node = self.names.model.with_weights.graph.nodes[name]
        if "_class" in node.attr:  # it may name a node that is not needed
            node = copy_with_inputs(node, node.input)
            del node.attr["_class"]
        return node

    def _run(self, fetches: Sequence[TensorRef], feeds: Feeds, cancel: CancelToken) -> list[Tensor]:
        step, queue_waits = self.once(("step", tuple(fetches), *feeds), lambda: self._make_step(fetches, list(feeds)))
        self.session.used = True
        return queue_waits.run(step, list(feeds.values()), cancel)[1]
