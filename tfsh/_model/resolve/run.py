"""Validate a run as far as that is possible without libtensorflow, and find the feeds that it lacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._errors import InputError, counted, listed
from tfsh._graph import flow
from tfsh._graph import functions as fn
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import MUST_BE_FED, Graph, TensorRef
from tfsh._graph.iterations import Selector, at_iteration, pad_selector
from tfsh._model.composites import unknown_dense_shapes
from tfsh._model.names import NameResolver, inside_loop_error
from tfsh._model.resolve.defaults import default_fetches, guesses_with_effects
from tfsh._model.resolve.fetches import resolve_run
from tfsh._model.samples import sample_feeds
from tfsh._text import quoted

if TYPE_CHECKING:
    pass

_RANDOM_OP = re.compile("Random|TruncatedNormal|Multinomial")  # stateless ops too, as XLA has generators of its own


class ResolvedRun:
    """A run with its names resolved, and validated as far as that is possible without libtensorflow.

    With no fetches or targets, it fetches the default outputs. `endpoints` refer to the original model; `fetches`,
    `feeds` and `targets` are the same tensors in `graph`, which is flattened if need be. With `loops`, fetches and
    feeds may be inside loops, and `selectors` has the iterations of those that are.
    """

    def __init__(
        self,
        names: NameResolver,
        fetches: Sequence[str],
        feeds: Sequence[str],
        targets: Sequence[str] = (),
        *,
        loops: bool = False,
    ) -> None:
        if names.model.source.format == "checkpoint":
            hint = f"run GRAPH --checkpoint {quoted(names.model.source.path)}"
            raise InputError("a checkpoint holds values but no graph", hint)
        self.key = (names, tuple(fetches), tuple(feeds), tuple(targets))  # equal for equal requests
        uses_defaults = not (fetches or targets)
        words = default_fetches(names.inline_for(feeds, loops=loops), feeds) if uses_defaults else fetches
        endpoints, self._glob_notes = resolve_run(names, words, feeds, targets, loops=loops)
        self.endpoints = endpoints
        self.names = names = endpoints.names
        self._guessed_effects = guesses_with_effects(names, feeds) if uses_defaults else {}
        # The likely outputs that the defaults leave out, because they need other feeds or have side effects.
        self.skipped_outputs = [name for name in names.outputs if name not in words] if uses_defaults else []

        self.flattened = any(map(names.is_inner, endpoints.refs))
        self.graph: Graph = names.graph_for(endpoints.refs)
        in_graph = endpoints.in_flat_graph(names.flat) if self.flattened else endpoints
        self.fetches = in_graph.fetches
        self.feeds = in_graph.feeds
        calls = list(dict.fromkeys(each for ref in endpoints.roots for each in names.control_dependencies(ref)))
        self.targets = list(dict.fromkeys([*endpoints.targets.values(), *calls]))

        self.nesting = self._compute_nesting([*endpoints.refs, *calls])
        self.selectors: dict[str, Selector] = self._loop_selectors(allow_loops=loops)
        self.looped_targets = [ref for ref in self.targets if self._nesting_of(ref).loops]

        self.glob_matches = set(endpoints.fetches).difference(words)  # the fetches that come from globs
        all_iterations = [name for name in endpoints.fetches if None in (names.split(name)[1] or ())]
        self.wildcard_fetches = self.glob_matches.union(all_iterations)  # the fetches from any wildcard: a glob or @*

    def _loop_selectors(self, *, allow_loops: bool) -> dict[str, Selector]:
        """Return the iterations of each fetch and feed that is inside a loop."""
        endpoints = self.endpoints
        selectors = {}
        for name, ref in {**endpoints.feeds, **endpoints.fetches, **endpoints.targets}.items():
            if not self._nesting_of(ref).loops:
                continue
            if not allow_loops:
                raise self._in_loop_error(name, ref)
            if name in endpoints.feeds or name in endpoints.fetches:
                selectors[name] = self._selector(name, ref)
        return selectors

    def also_feeding(self, feeds: Iterable[str]) -> ResolvedRun:
        """Return the same run with more tensors fed."""
        endpoints = self.endpoints
        return ResolvedRun(
            self.names, list(endpoints.fetches), [*endpoints.feeds, *feeds], list(endpoints.targets), loops=True
        )

    def _compute_nesting(self, refs: list[TensorRef]) -> dict[str, flow.FlowNesting]:
        """Return the nesting of the nodes that `refs` need."""
        graph = self.graph
        if flow.FLOW_ENTRY_OPS.isdisjoint(graph.ops.values()):
            return {}
        roots = map(self.names.flat.inlined_ref, refs) if self.flattened else refs
        return flow.nesting({name: graph.nodes[name] for name in graph.needed(roots)})

    def _nesting_of(self, ref: TensorRef) -> flow.FlowNesting:
        return self.nesting.get(ref.node, flow.FlowNesting())

    def _in_loop_error(self, name: str, ref: TensorRef) -> InputError:
        """Return the error for a tensor in a loop, which suggests the Exit nodes that depend on it."""
        below = self.graph.downstream([ref.node])
        exits = [
            each
            for each in self.graph.nodes_with_op(flow.EXITS)
            if each in below and not self.names.flat.is_helper(each)
        ]
        exit_names = [quoted(self.names.short_name(each)) for each in exits]
        advice = f"use what leaves the loop: {listed(exit_names, 4)}" if exits else None
        return inside_loop_error(name, self.names.short_name(flow.loop_name(self._nesting_of(ref).loops[0])), advice)

    def _selector(self, name: str, ref: TensorRef) -> Selector:
        """Validate the iterations in the name of a fetch or a feed, and return them with a part for each loop."""
        stem, typed = self.names.split(name)
        loops = self._nesting_of(ref).loops
        node = self.graph.nodes[ref.node]
        if node.op in flow.LOOP_TRANSFER_OPS:
            given = self.names.label(self.graph.inputs(ref.node)[0])
            raise InputError(f"{stem} is a {node.op} node, which only forwards a value", f"use its input, {given}")
        if typed and len(typed) > len(loops):
            raise InputError(
                f"{name} names {len(typed)} iterations, but {stem} is inside {counted(len(loops), 'loop')}"
            )
        if name in self.endpoints.feeds and not typed:
            loop = self.names.short_name(flow.loop_name(loops[-1]))
            first = at_iteration(name, [0] * len(loops))
            raise InputError(
                f"{name} is inside the loop {loop}, so its feed needs an iteration",
                f"write {quoted(f'{first}=VALUE')} for one, or {quoted(f'{name}@*=VALUE')} for all",
            )
        if name in self.endpoints.feeds and any(part is not None and part < 0 for part in typed or ()):
            message = (
                f"{name} cannot be fed: an iteration counted from the end is not known until the loop has finished"
            )
            raise InputError(message, "count from 0 instead")
        return pad_selector(typed, len(loops))

    @cached_property
    def cut_feeds(self) -> set[TensorRef]:
        """The fed tensors that need not be computed. One in a loop is still computed, and then overwritten."""
        return {ref for name, ref in self.feeds.items() if name not in self.selectors}

    @cached_property
    def inlines_compiled(self) -> bool:
        """Whether `graph` has inlined a jit_compile call that the run needs."""
        flat = self.names.flat if self.flattened else None
        return flat is not None and bool(flat.compiled) and any(map(flat.compiled_call, self.needed))

    @cached_property
    def copied_calls(self) -> list[str]:
        """The jit_compile calls that also run as an uncompiled copy, for a fetch or a target in their control flow."""
        if not self.inlines_compiled:
            return []
        flat = self.names.flat
        inside = [ref.node for ref in self.endpoints.roots if self.names.is_hidden_by_xla(ref)]
        return list(dict.fromkeys(flat.compiled_call(path) or "" for path in inside))

    def function_name(self, call: str) -> str:
        """Return the short name of the function that an inlined call called."""
        flat = self.names.flat
        return fn.short_name(fn.called_function(flat.calls[call], flat.functions) or "")

    def refuse_uncompiled(self) -> None:
        """Raise InputError if the run could not reproduce the compiled results of its jit_compile functions."""
        flat, names = self.names.flat, self.names
        for name, ref in self.endpoints.feeds.items():
            call = flat.compiled_call(ref.node)
            if call is None:
                continue
            where = f"the jit_compile function {self.function_name(call)}"
            if name in self.selectors or names.is_hidden_by_xla(ref):
                message = f"{name} cannot be fed: it is in a loop, a branch or a module, and XLA runs {where} as one op"
                raise InputError(message, "feed a tensor outside it", code="UNIMPLEMENTED")
            if call in self.copied_calls:
                message = f"{name} cannot be fed in a run that fetches from a loop or a branch of {where}"
                raise InputError(message, "feed the function's inputs instead", code="UNIMPLEMENTED")
        for call in self.copied_calls:
            body = fn.with_bodies([flat.calls[call]], flat.functions)[1:]
            plain = (node for node in body if not any(fn.referenced_functions(node, flat.functions)))
            if op := next(
                (node.op for node in plain if _RANDOM_OP.search(node.op) or names.may_have_effect(node)), None
            ):
                raise InputError(
                    f"XLA gives no values from the loops, branches and modules of the jit_compile function"
                    f" {self.function_name(call)}, and a copy of it cannot repeat its {op}",
                    "fetch tensors outside those",
                    code="UNIMPLEMENTED",
                )

    @cached_property
    def notes(self) -> list[str]:
        """Notes for the user on outputs that were left out, and on values that come from an uncompiled copy."""
        notes = list(self._glob_notes)
        if self.copied_calls:
            functions = listed(dict.fromkeys(map(self.function_name, self.copied_calls)), 4)
            notes.append(
                f"XLA gives no values from the loops, branches and modules of the jit_compile function {functions},"
                " so its inner values come from a non-XLA copy, which can differ or fail; the outputs are the"
                " compiled ones"
            )
        unfed = [name for name in self.skipped_outputs if name not in self._guessed_effects]
        if unfed and unfed[0] == next(iter(self.names.outputs)):
            notes.append(f"not computed because feeds are missing: {listed(unfed)}")
        if with_effects := [name for name in self.skipped_outputs if name in self._guessed_effects]:
            notes.append(f"likely outputs with side effects run only when named: {listed(with_effects, 4)}")
        return notes

    def refuse_guessed_effects(self) -> None:
        """Raise InputError if the outputs were guessed and have side effects.

        A command that runs on copies of the variables need not call this.
        """
        for name, cause in self._guessed_effects.items():
            if name in self.fetches:
                op = self.names.model.graph.ops[cause]
                raise InputError(
                    f"the model has no signature, and its likely output {name} has a side effect, at {cause} ({op})",
                    f"name it to run it: run {quoted(name)}",
                    code="FAILED_PRECONDITION",
                )

    @cached_property
    def needed(self) -> list[str]:
        """The nodes that will run, in dependency order."""
        return self.graph.needed([*self.fetches.values(), *self.targets], self.cut_feeds)

    @property
    def missing_placeholders(self) -> list[str]:
        """The user-facing names of the placeholders that are needed and not fed."""
        return self._labels(map(TensorRef, self._unfed(self.needed)))

    @property
    def required_feeds(self) -> list[str]:
        """The inputs to ask the user for, or to generate.

        These are the missing placeholders, except that signature inputs downstream of them take their place. A TF1
        signature often takes the outputs of a parsing op, which a server then never runs.
        """
        graph = self.graph
        unfed = self._unfed(self.needed)
        ports = self.names.signature.inputs.values() if unfed and self.names.signature else ()
        inputs = {self.names.flat.inlined_ref(port.ref) if self.flattened else port.ref: port.ref for port in ports}
        unfed_inputs = inputs.keys() - self.cut_feeds - set(self.fetches.values())
        interior_inputs = {ref for ref in unfed_inputs if graph.ops.get(ref.node) not in MUST_BE_FED}
        if interior_inputs:
            below = graph.downstream(unfed)
            interior_inputs = {ref for ref in interior_inputs if ref.node in below}
            needed = graph.needed([*self.fetches.values(), *self.targets], self.cut_feeds | interior_inputs)
            left = self._unfed(needed)
            if len(left) < len(unfed):
                used = interior_inputs.intersection(ref for name in needed for ref in graph.inputs(name))
                return self._labels([*(inputs[ref] for ref in used), *map(TensorRef, left)])
        return self._labels(map(TensorRef, unfed))

    def _unfed(self, needed: Sequence[str]) -> list[str]:
        """Return the nodes among `needed` that cannot run without a feed."""
        placeholders = [name for name in needed if self.graph.nodes[name].op in MUST_BE_FED]
        return placeholders + unknown_dense_shapes(self.names, needed)

    def _labels(self, refs: Iterable[TensorRef]) -> list[str]:
        """Return the user-facing names of `refs`, in the signature's order."""
        labels = map(self.names.label, refs)
        order = {key: index for index, key in enumerate(self.names.signature.inputs if self.names.signature else ())}
        return sorted(labels, key=lambda label: order.get(label, len(order)))

    def refuse_missing(self, advice: Callable[[list[str]], str] | None = None) -> None:
        """Raise InputError if feeds are missing. `advice` makes the hint from their names, in place of examples."""
        if missing := self.required_feeds:
            specs = [declared_feed(self.names, name) for name in missing]
            described = listed((f"{name} {spec}" for name, spec in zip(missing, specs, strict=True)), 50)
            samples = " ".join(sample_feeds(self.names, dict(zip(missing[:8], specs, strict=False))))
            raise InputError(
                f"{counted(len(missing), 'feed')} missing: {described}",
                advice(missing) if advice else f"add: {samples}",
            )


def feeds_to_generate(
    names: NameResolver, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str]
) -> list[str]:
    """Return the inputs that a run still needs, so that values can be generated for them.

    If nothing is named and there is no signature, these are the inputs of the likeliest output. Otherwise only some
    unimportant node that needs no feeds would run.
    """
    if not (fetches or feeds or targets or names.model.signatures):
        fetches = list(names.outputs)[:1]
    return ResolvedRun(names, fetches, feeds, targets, loops=True).required_feeds


def declared_feed(names: NameResolver, name: str) -> TensorSpec:
    """Return the dtype and shape that a feed must have, according to the graph and the signature."""
    names = names.inline_for([name], loops=True)
    port = names.signature_port(name, "feed")
    return merge_specs(names.declared_spec(names.tensor(name, "feed")), port.spec if port else TensorSpec())


def merge_specs(from_graph: TensorSpec, from_signature: TensorSpec) -> TensorSpec:
    """Fill in what the graph's spec leaves unknown from the signature's. Old signatures say [] for any shape."""
    shape = from_graph.shape
    if shape is None:
        shape = from_signature.shape or None
    elif from_signature.shape and len(from_signature.shape) == len(shape):
        shape = tuple(
            signature_size if graph_size is None else graph_size
            for graph_size, signature_size in zip(shape, from_signature.shape, strict=True)
        )
    return TensorSpec(from_graph.dtype or from_signature.dtype, shape)
