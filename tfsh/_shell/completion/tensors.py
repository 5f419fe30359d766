"""Complete names from a model's graph: tensors, and the feeds that a run still needs."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from tfsh._errors import Error, counted
from tfsh._graph.dtypes import DType, TensorSpec
from tfsh._graph.graph import TensorRef, parse_ref
from tfsh._graph.iterations import at_iteration
from tfsh._model.composites import composite_inputs
from tfsh._model.names import NameResolver, Role
from tfsh._model.queues import queue_nodes
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._model.state import variables
from tfsh._runtime.workspace import Workspace, WorkspaceExtension
from tfsh._shell.completion.matching import ScopeTree
from tfsh._shell.completion.offers import CompletionCandidate, from_words
from tfsh._tasks.look.layers.flow import signature_first
from tfsh._tasks.look.nodes import original_node

_MAX_WALKED_NODES = 3000  # about as many as can be walked between two keystrokes
_PAGE = 100  # the number of names whose shapes are asked for at once


def spec_detail(spec: TensorSpec) -> str:
    """Describe a dtype and shape for a menu, leaving out whatever is unknown."""
    return "" if spec.dtype is None and spec.shape is None else str(spec).removesuffix("[...]").removeprefix("?")


class CompletionIndex:
    """The names of one model under one signature, indexed for completion. Mappings give each name's description."""

    def __init__(self, names: NameResolver) -> None:
        self._without_loops = names
        names = names.with_loops
        self.names = names
        top = names.model.graph.nodes
        paths = signature_first(names) if names.signature and names.model.functions else names.node_paths()
        inner = [path for path in paths if path not in top]
        self.inner = {
            names.short_name(path): path for path in sorted(inner, key=lambda path: names.flat.is_pass_through(path))
        }
        # Where functions do the work, the top level holds only variable handles and the saver, so it comes second.
        self.scopes = ScopeTree([*self.inner, *top] if names.signature else [*top, *self.inner])
        self.inner_scopes = {name[: at + 1] for name in self.inner for at, mark in enumerate(name) if mark == "/"}
        self.inputs = {name: spec_detail(port.spec) for name, port in names.inputs.items()}
        self.outputs = {name: spec_detail(port.spec) for name, port in islice(names.outputs.items(), _PAGE)}
        self._missing: tuple[object, dict[str, str]] = None, {}  # the last answer, which the next keystroke needs again

    @cached_property
    def ops(self) -> Counter[str]:
        """The number of nodes of each op type, including those in functions."""
        model = self.names.model
        return Counter(model.graph.ops.values()) + Counter(
            node.op for function in model.functions.values() for node in function.node_def
        )

    @cached_property
    def queues(self) -> dict[str, str]:
        """The queues, with the specs of their components."""
        queues = queue_nodes(self.names.model.graph)
        return {queue.label: ", ".join(map(spec_detail, queue.components)) for queue in queues}

    @cached_property
    def _variable_specs(self) -> dict[str, TensorSpec]:
        return {name: variable.spec for name, variable in sorted(variables(self.names.model).items())}

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables, with their specs."""
        return {name: spec_detail(spec) for name, spec in self._variable_specs.items()}

    @cached_property
    def differentiable(self) -> dict[str, str]:
        """The inputs and then the variables that can have a gradient."""
        specs = {name: port.spec for name, port in self.names.inputs.items()} | self._variable_specs
        return {
            name: spec_detail(spec)
            for name, spec in specs.items()
            if spec.dtype is None or spec.dtype.kind in ("float", "complex")
        }

    def warm_up(self) -> None:
        """Compute everything that needs a pass over the graph, so that the first Tab is fast."""
        _ = self.ops, self.queues, self.variables, self.differentiable, self.names.nesting
        composite_inputs(self._without_loops)

    def find(self, name: str, role: Role = "fetch") -> TensorRef | None:
        """Resolve a name, or return None if it is unknown or ambiguous.

        `NameResolver.tensor` is too slow for a half-typed name, since its error searches for similar names.
        """
        names = self.names
        ref = parse_ref(name.partition("@")[0])
        if port := names.signature_port(name, role):
            return None if names.is_inner(port.ref) else port.ref
        if not names.is_inner(ref):
            return TensorRef(ref.node, ref.output)
        paths = names.nodes_called(ref.node)
        return TensorRef(paths[0], ref.output) if len(paths) == 1 else None

    def missing_feeds(self, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str]) -> dict[str, str]:
        """Return the feeds that this run still needs. For a large graph, return every input that is not fed."""
        names = self.names

        def find() -> dict[str, str]:
            small = len(names.model.graph.nodes) + len(self.inner) <= _MAX_WALKED_NODES
            if small and (fetches or targets) and all(map(self.find, [*fetches, *feeds, *targets])):
                with suppress(Error):
                    lacking = ResolvedRun(self._without_loops, fetches, feeds, targets, loops=True).required_feeds
                    return {name: spec_detail(declared_feed(names, name)) for name in lacking}
            fed = {self.find(name, "feed") for name in feeds}
            return {name: detail for name, detail in self.inputs.items() if names.inputs[name].ref not in fed}

        key = (tuple(fetches), tuple(feeds), tuple(targets))
        asked, answer = self._missing
        if key != asked:
            answer = self._group_composites(find(), feeds)
            self._missing = key, answer
        return answer

    def _group_composites(self, missing: dict[str, str], feeds: Sequence[str]) -> dict[str, str]:
        """Replace the components of a ragged or sparse input with its name, unless the line feeds a component."""
        for name, composite in composite_inputs(self._without_loops).items():
            untouched = all(part in missing for part in composite.parts)
            if untouched or name in feeds:
                missing = {each: detail for each, detail in missing.items() if each not in composite.parts}
            if untouched and name not in feeds:
                missing[name] = str(composite)
        return missing


class CompletionIndexCache(WorkspaceExtension):
    """Keeps the loaded model's name index for each signature."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._indexes: dict[NameResolver, CompletionIndex] = {}
        self._lock = threading.Lock()

    def for_signature(self, signature: str | None) -> CompletionIndex:
        """Return the index for a signature, building it on first use. Those of earlier models are dropped."""
        names = self.workspace.loaded.names(signature)
        with self._lock:
            if names not in self._indexes:
                self._indexes = {key: each for key, each in self._indexes.items() if key.model is names.model}
                self._indexes[names] = CompletionIndex(names)
            return self._indexes[names]


def _inferred_specs(workspace: Workspace, nodes: list[str]) -> dict[str, list[TensorSpec]]:
    """Ask the library for the output specs of top-level nodes, but only if it has already loaded the model."""
    session = workspace.live_session
    with suppress(Error):
        if nodes and session is not None and session.worker.alive:
            return dict(zip(nodes, session.outputs(nodes), strict=True))
    return {}


def _detail(index: CompletionIndex, path: str, inferred: Sequence[TensorSpec]) -> str:
    """Describe a node by its first output's spec and its op type."""
    names = index.names
    node = original_node(names, path)
    spec = names.declared_spec(TensorRef(path))
    known = inferred[0] if inferred else TensorSpec()
    dtype = spec.dtype or known.dtype
    detail = spec_detail(TensorSpec(dtype, known.shape if spec.shape is None else spec.shape))
    return f"{index.variables.get(path, detail)}  {node.op}".lstrip()


def _shorten(index: CompletionIndex, name: str, typed: str) -> str:
    """Shorten `name` to the suffix that starts with `typed`, if that suffix names the same node in a function."""
    at = name.find(f"/{typed}") + 1
    if not typed or not at or name.startswith(typed):
        return name
    if name.endswith("/"):
        return name[at:] if name in index.inner_scopes else name
    return name[at:] if name in index.inner and index.find(name[at:]) == TensorRef(index.inner[name]) else name


def complete_tensors(typed: str, index: CompletionIndex, workspace: Workspace) -> Iterator[CompletionCandidate]:
    """Complete a tensor's name: a scope or a node, an output index after `:`, or a loop iteration after `@`."""
    if "@" in typed:
        yield from _iterations(typed, index)
        return
    if ":" in typed:
        yield from _outputs(typed, index, workspace)
        return
    top = index.names.model.graph.nodes
    found = index.scopes.search(typed)
    scope = typed[: typed.rfind("/") + 1]
    while page := list(islice(found, _PAGE)):
        inferred = _inferred_specs(workspace, [name for name in page if name in top])
        for name in page:
            if name.endswith("/"):
                detail = counted(index.scopes.size(name), "name")
            else:
                detail = _detail(index, index.inner.get(name, name), inferred.get(name, ()))
            text = _shorten(index, name, typed)
            yield CompletionCandidate(text, detail, text.removeprefix(scope))


def _outputs(typed: str, index: CompletionIndex, workspace: Workspace) -> Iterator[CompletionCandidate]:
    """Complete `NODE:` with each output index."""
    names = index.names
    name = typed.rpartition(":")[0]
    if (ref := index.find(f"{name}:0")) is None:
        return iter(())
    path = ref.node
    specs = _inferred_specs(workspace, [] if names.is_inner(TensorRef(path)) else [path]).get(path)
    if specs is None:
        kinds: Sequence[DType | None] = [None]
        with suppress(Error):
            kinds = workspace.loaded.catalog.output_dtypes(original_node(names, path)) or kinds
        declared = (names.declared_spec(TensorRef(path, at)) for at in range(len(kinds)))
        specs = [TensorSpec(kind or spec.dtype, spec.shape) for kind, spec in zip(kinds, declared, strict=True)]
    offers = from_words(typed, {f"{name}:{at}": spec_detail(spec) for at, spec in enumerate(specs)})
    return (offer for offer in offers if offer.text.startswith(typed))


def _iterations(typed: str, index: CompletionIndex) -> Iterator[CompletionCandidate]:
    """Complete `NODE@` with the first, the last and every iteration, if the node is in a loop."""
    name = typed.rpartition("@")[0]
    ref = index.names.tensor(f"{name}@0") if index.find(name) else None
    depth = len(index.names.loops_around(ref.node)) if ref else 0
    meanings = {0: "the first iteration", -1: "the last iteration", None: "each iteration"} if depth else {}
    for part, meaning in meanings.items():
        if (text := at_iteration(name, [part] * depth)).startswith(typed):
            yield CompletionCandidate(text, meaning, text.removeprefix(name))
