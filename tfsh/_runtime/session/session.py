"""The parent process's handle on a TF_Session in the worker."""

from __future__ import annotations

import itertools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tfsh._cancel import CancelToken
from tfsh._errors import Error, InputError, StatusError, TensorFlowError, counted, listed
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import shape_proto
from tfsh._graph.builder import GraphBuilder, copy_node
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import CONTROL, TensorRef, parse_ref, source_node
from tfsh._graph.opaque import is_module_op
from tfsh._library import failures, native
from tfsh._library.registry import OpRegistry
from tfsh._library.worker_client import WorkerClient
from tfsh._locks import LockRank, OrderedLock
from tfsh._model.model import Model, clear_devices
from tfsh._model.options import LoadOptions
from tfsh._runtime.session.opening import open_session
from tfsh._runtime.session.policy import SessionPolicy
from tfsh._runtime.session.pools import add_spare_pool
from tfsh._runtime.session.traffic import QueueActivity
from tfsh._text import quoted

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from tfsh._graph.rewrite.flat import FlatGraph
    from tfsh._library.remote.link import ServerLink
    from tfsh._library.worker_client import Arguments

_T = TypeVar("_T")
_CLOSE_TIMEOUT = 3.0  # seconds for a server to close a session
_UNOPTIMISED = "graph_options { rewrite_options { disable_meta_optimizer: true } }"
MAX_REQUESTS = 256  # distinct ones, after which the oldest leaves the cache and the session needs recycling
MAX_ADDED_NODES = 250_000


def pairs(refs: Iterable[TensorRef]) -> list[tuple[str, int]]:
    """Convert refs to the (node, output index) pairs that the worker takes."""
    return [(ref.node, ref.output) for ref in refs]


def _link(worker: WorkerClient, target: str) -> ServerLink:
    from tfsh._library.remote.link import ServerLink
    from tfsh._library.remote.topology import parse_target

    return ServerLink(worker, parse_target(target))


def _called_functions(nodes: Sequence[protos.NodeDef], functions: fn.Functions) -> list[str]:
    """Return the functions that `nodes` call, at any depth. Raise if one is recursive or missing."""
    fn.refuse_recursion(nodes, functions)
    called = fn.reachable_functions(nodes, functions)
    if absent := [name for name in called if name not in functions]:
        raise InputError(
            f"the library lacks a function that is called: {listed(absent)}", "add it with --functions FILE"
        )
    return called


def _external_inputs(nodes: Sequence[protos.NodeDef]) -> list[TensorRef]:
    """Return the inputs of `nodes` that come from other nodes."""
    names = {node.name for node in nodes}
    inputs = {text for node in nodes for text in node.input[:]}
    return sorted({parse_ref(text) for text in inputs if source_node(text) not in names})


class GraphSession:
    """A TF_Session on one model, to whose graph tfsh can add nodes.

    `number` identifies it in the worker. Use a `SessionStep` or a `RunPlan` to run it.
    """

    def __init__(
        self,
        worker: WorkerClient,
        model: Model,
        options: LoadOptions,
        registry: Callable[[], OpRegistry],
        cancel: CancelToken,
        *,
        inspect_only: bool = False,
    ) -> None:
        """Open the session. With `inspect_only`, loading skips the ops that are not permitted instead of failing."""
        self.link = _link(worker, options.connect) if options.connect else None
        self.worker = self.link or worker
        self.model = model
        self.options = options
        self.registry = registry
        self.config = options.config_proto()
        self.target = self.link.target if self.link else ""
        if not self.target:
            add_spare_pool(self.config)
        self.lock = OrderedLock(LockRank.SESSION)
        self.queue_activity = QueueActivity()
        self.used = False  # whether anything has run that may have changed state
        self.found_on_server: set[str] = set()  # the variables that had values there, and so were not loaded
        # Tests whether the session still works. It is set with the first partial run, which may fail at any time.
        self.health_check: Callable[[CancelToken], bool] | None = None
        self.before_closing: list[Callable[[], object]] = []  # to free resources that would outlive it on a server
        self._companions: list[GraphSession] = []  # made by `unoptimised`
        self._devices: dict[str, str] = {}  # the tasks of the added nodes that are pinned
        self._outputs: dict[str, list[tuple[int, dtypes.Shape | None]]] = {}
        self._cache: OrderedDict[object, Any] = OrderedDict()
        self._permanent: dict[object, Any] = {}
        self._step_count = self._added_node_count = 0  # steps and nodes, neither of which TensorFlow ever frees
        self.unused_steps: list[int] = []  # for the worker to forget
        self._scopes = itertools.count(1)
        fn.refuse_recursion(model.graph.nodes.values(), model.functions)
        self.policy = SessionPolicy(model, options, worker.sandbox)
        if inspect_only:
            self.policy.skip_in_load()
        else:
            self.policy.check_load()
        if self.link:
            self.link.connect(self.config, cancel)
        call = partial(self.call, cancel=cancel)
        opened = open_session(call, model, options, self.config, self.target, self.policy.skipped)
        self.number, self.by_c_loader, self._functions = opened

    def _clear_devices(self, graph_def: protos.GraphDef) -> None:
        if self.options.clear_devices:
            clear_devices(graph_def)

    def explain(self, error: Error) -> Error:
        """Rewrite a library error from this session as a cause and a hint."""
        if self.link and isinstance(error, failures.UnknownOp) and error.op in self.registry().ops:
            hint = "give --plugin to `tfsh serve` too, on every task"
            return StatusError(f"the cluster at {self.target} lacks op {error.op}", hint, code=error.code)
        return failures.explain(error, self.model, lambda: self.registry().ops, self.worker.sandbox)

    def call(
        self,
        request: Callable[[Unpack[Arguments]], _T],
        *arguments: Unpack[Arguments],
        cancel: CancelToken | None = None,
    ) -> _T:
        """Send a request to the worker and return its value. A failure goes through `explain`."""
        try:
            return self.worker.call(request, *arguments, cancel=cancel)
        except TensorFlowError as error:
            raise self.explain(error) from None

    def unoptimised(self) -> GraphSession:
        """Open an empty session in the same worker, with Grappler disabled. It closes with this one.

        Grappler cannot be turned off for a single run.
        """
        options = self.options._replace(config=_UNOPTIMISED, optimize=None, checkpoint=None, functions=())
        self._companions.append(other := GraphSession(self.worker, Model(), options, self.registry, CancelToken()))
        return other

    def close(self) -> None:
        """Close this session and those made by `unoptimised`, ignoring errors."""
        while self._companions:
            self._companions.pop().close()
        while self.before_closing:
            with suppress(Error):
                self.before_closing.pop(0)()
        with suppress(Error):
            self.worker.call(
                native.sessions.close, self.number, cancel=CancelToken(_CLOSE_TIMEOUT) if self.link else None
            )

    @property
    def disconnected(self) -> bool:
        """Whether the connection to the server has broken, so that `reconnect` is needed."""
        return self.link is not None and self.link.broken

    def reconnect(self, cancel: CancelToken, start: Callable[[], _T]) -> _T:
        """Open a new session on the server, with the same graph, and `start` it."""
        assert self.link is not None
        self.link.connect(self.config, cancel)
        self.call(native.sessions.renew, self.number, True, cancel=cancel)
        started = start()
        self.link.broken = False
        return started

    def once(self, key: object, make: Callable[[], _T]) -> _T:
        """Return the cached result for `key`, calling `make` if there is none.

        Only the most recently used results are kept, so it must be safe to call `make` again.
        """
        cache: OrderedDict[object, _T] = self._cache
        try:
            cache.move_to_end(key)
            return cache[key]
        except KeyError:
            pass
        with self.lock:
            if key in cache:
                return cache[key]
            result = cache[key] = make()
            while len(cache) > MAX_REQUESTS:
                cache.popitem(last=False)
            return result

    def keep(self, key: object, make: Callable[[], _T]) -> _T:
        """Like `once`, but never evict the result. Use it for objects with state, whose number the model bounds."""
        permanent: dict[object, _T] = self._permanent
        if key not in permanent:
            with self.lock:
                if key not in permanent:
                    permanent[key] = make()
        return permanent[key]

    def prepare(
        self, feeds: Sequence[TensorRef], fetches: Sequence[TensorRef], targets: Sequence[str], *, saving: bool = False
    ) -> int:
        """Check a step's permissions, register it with the worker, and return its number.

        Add the number to `unused_steps` when the step is no longer needed.
        """
        self.policy.check_run(feeds, fetches, targets, saving=saving)
        unused: list[int] = []
        with suppress(IndexError):
            while True:
                unused.append(self.unused_steps.pop())
        self._step_count += 1
        return self.call(native.sessions.prepare, self.number, pairs(feeds), pairs(fetches), list(targets), unused)

    @property
    def needs_recycling(self) -> bool:
        """Whether the session has accumulated so many steps or nodes that it is worth replacing."""
        steps, nodes = self._step_count, self._added_node_count
        for each in self._companions:
            steps, nodes = steps + each._step_count, nodes + each._added_node_count
        return steps > MAX_REQUESTS or (nodes > MAX_ADDED_NODES and nodes > 10 * len(self.model.graph.nodes))

    def reset_counters(self) -> None:
        """Reset the counts of steps and nodes that trigger replacing the session."""
        for each in [self, *self._companions]:
            each._step_count = each._added_node_count = 0

    def scope(self) -> str:
        """Return a new name scope, for nodes that are to be added.

        Grappler merges a concat's adjacent constants, and breaks the graph if the concat has a control input, as gates
        and summaries give it. It skips nodes with `_partial_split_` in their names, so every scope has that.
        """
        while True:
            scope = f"tfsh_partial_split_{next(self._scopes)}/"
            if scope not in self.keep("scopes taken", self._scopes_taken):
                return scope

    def _scopes_taken(self) -> set[str]:
        return {name.partition("/")[0] + "/" for name in self.model.graph.nodes if name.startswith("tfsh_")}

    def _describe_outputs(self, nodes: Iterable[str]) -> dict[str, list[tuple[int, dtypes.Shape | None]]]:
        if new := [node for node in dict.fromkeys(nodes) if node not in self._outputs]:
            self._outputs.update(zip(new, self.call(native.sessions.describe, self.number, new), strict=True))
        return self._outputs

    def outputs(self, nodes: Sequence[str]) -> list[list[TensorSpec]]:
        """Return the dtype and inferred shape of every output of each node."""
        described = self._describe_outputs(nodes)
        return [[TensorSpec(dtypes.from_enum(enum), shape) for enum, shape in described[node]] for node in nodes]

    def specs(self, refs: Sequence[TensorRef]) -> list[TensorSpec]:
        """Return the dtype and inferred shape of each tensor. Raise if its node has no such output."""
        found = self.outputs([ref.node for ref in refs])
        for ref, outputs in zip(refs, found, strict=True):
            if not 0 <= ref.output < len(outputs):
                node = failures.PRIVATE_SCOPE.sub("", ref.node)
                if not outputs:
                    raise InputError(f"{node} has no outputs", f"run it for its effect: run ^{quoted(node)}")
                message = f"{node} has {counted(len(outputs), 'output')}, so there is no {node}:{ref.output}"
                raise InputError(message, code="OUT_OF_RANGE")
        return [outputs[ref.output] for ref, outputs in zip(refs, found, strict=True)]

    def extend(
        self,
        nodes: Sequence[protos.NodeDef],
        *,
        dry_run: bool = True,
        producer: int | None = None,
        keep_devices: bool = False,
        new_functions: Sequence[protos.FunctionDef] = (),
    ) -> None:
        """Add nodes to the graph, with any of the model's functions that they call. Inputs may name existing nodes.

        One node that cannot be placed breaks every later run, so with `dry_run` they are first tried in a scratch
        session. With `keep_devices`, they keep their devices in spite of --clear-devices. `new_functions` are functions
        with unused names that come with the nodes.
        """
        if any(is_module_op(node.op) for node in nodes):
            from tfsh._graph.stablehlo.assembler import assemble

            nodes = assemble(nodes)
        by_name = {function.signature.name: function for function in new_functions}
        functions = {**self.model.functions, **by_name} if new_functions else self.model.functions
        wanted = _called_functions(nodes, functions)
        source = self.model.with_weights if wanted else self.model
        existing = _external_inputs(nodes)
        graph_def = protos.GraphDef(node=nodes)
        graph_def.versions.producer = (
            producer if producer is not None else max(self.model.graph_def.versions.producer, 27)
        )
        with self.lock:
            if dry_run:
                library = source.library(wanted)
                library.function.extend(new_functions)
                self._dry_run(graph_def, library, existing, keep_devices)
            graph_def.library.CopyFrom(source.library(name for name in wanted if name not in self._functions))
            graph_def.library.function.extend(new_functions)
            if not keep_devices:
                self._clear_devices(graph_def)
            if self.link:
                self._colocate_with_inputs(graph_def, existing)
            self.call(native.sessions.extend, self.number, graph_def.SerializeToString(), pairs(existing))
            self.policy.add_nodes(nodes, functions)
            self._functions.update(wanted)
            self._added_node_count += len(nodes) + sum(len(function.node_def) for function in new_functions)

    def _colocate_with_inputs(self, addition: protos.GraphDef, existing: list[TensorRef]) -> None:
        """Place new nodes on the same task as their inputs, if tfsh pinned all of those to one task.

        A step's abort guard must be on the task of the nodes that it guards: a failed step does not wait for other
        tasks.
        """
        input_tasks = {self._devices.get(ref.node, "") for ref in existing}
        for node in addition.node:
            if len(input_tasks) == 1 and not node.device:
                (node.device,) = input_tasks
            if node.device:
                self._devices[node.name] = "".join(re.findall("/(?:job|replica|task):[^/]+", node.device))

    def _dry_run(
        self,
        addition: protos.GraphDef,
        library: protos.FunctionDefLibrary,
        existing: list[TensorRef],
        keep_devices: bool,
    ) -> None:
        """Try new nodes in a scratch session, with stand-ins for their `existing` inputs, and raise if that fails."""
        scratch = protos.GraphDef(node=addition.node, versions=addition.versions, library=library)
        if not keep_devices:
            self._clear_devices(scratch)
        scope = self.scope()
        builder, stand_ins = GraphBuilder(scope), {}
        self.specs([ref for ref in existing if ref.output != CONTROL])
        for ref in existing:
            if ref.output == CONTROL:
                stand_ins[ref] = builder.group(()).node
            else:
                enum = self._outputs[ref.node][ref.output][0]
                op = "VariableV2" if dtypes.is_ref(enum) else "Placeholder"
                stand_ins[ref] = builder.node(op, dtype=dtypes.from_enum(enum), shape=shape_proto(None)).node
        for node in scratch.node:
            for at, ref in enumerate(map(parse_ref, node.input[:])):
                if ref in stand_ins:
                    node.input[at] = str(TensorRef(stand_ins[ref], min(ref.output, 0)))
        probe = builder.group(())
        scratch.node.extend(builder.new_nodes)
        config = protos.ConfigProto()
        config.CopyFrom(self.config)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self.call(
            native.sessions.dry_run,
            scratch.SerializeToString(),
            probe.node,
            config.SerializeToString(),
            self.target,
        )

    def add_flattened(self, flat: FlatGraph) -> Callable[[TensorRef], TensorRef]:
        """Add a flattened graph, connected to the live variables. Return a map from its tensors to the session's."""

        def add() -> str:
            scope, nodes = self.scope(), []
            for name, original in flat.nodes.items():
                if name in flat.affected_nodes:
                    node = copy_node(original)
                    node.name = scope + name
                    node.input[:] = [str(rename(scope, ref)) for ref in flat.inputs(name)]
                    if "_class" in node.attr:
                        del node.attr["_class"]
                    nodes.append(node)
            self.extend(nodes, producer=self.model.graph_def.versions.producer)
            return scope

        def rename(scope: str, ref: TensorRef) -> TensorRef:
            return TensorRef(scope + ref.node, ref.output) if ref.node in flat.affected_nodes else ref

        scope = self.once(flat, add)
        return lambda ref: rename(scope, flat.inlined_ref(ref))
