"""Resolve the names of a run's fetches, feeds and targets to tensors, and validate the run. This needs no session."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import InputError, counted, listed
from tfsh._graph import flow
from tfsh._graph import functions as fn
from tfsh._graph.dtypes import FLOAT32, DType, TensorSpec
from tfsh._graph.effects import dependents, nodes_with_known_effect
from tfsh._graph.graph import CONTROL, MUST_BE_FED, Graph, TensorRef
from tfsh._graph.iterations import Selector, at_iteration, pad_selector
from tfsh._model.composites import unknown_dense_shapes
from tfsh._model.names import NameResolver, inside_loop_error
from tfsh._model.samples import sample_feeds
from tfsh._text import quoted

if TYPE_CHECKING:
    from tfsh._graph.rewrite.flat import FlatGraph

_RANDOM_OP = re.compile("Random|TruncatedNormal|Multinomial")  # stateless ops too, as XLA has generators of its own


class RunEndpoints(NamedTuple):
    """The fetches, feeds and targets of a run, keyed by the names that the user gave."""

    names: NameResolver  # has inlined enough to find every tensor below
    fetches: dict[str, TensorRef]
    feeds: dict[str, TensorRef]
    targets: dict[str, TensorRef]

    @property
    def roots(self) -> list[TensorRef]:
        """The fetches and the targets."""
        return [*self.fetches.values(), *self.targets.values()]

    @property
    def refs(self) -> list[TensorRef]:
        """The fetches, the targets and the feeds."""
        return [*self.roots, *self.feeds.values()]

    def in_flat_graph(self, flat: FlatGraph) -> RunEndpoints:
        """Return the same endpoints in a flattened graph, where the outputs of a call have nodes of their own."""
        fetches = {name: flat.inlined_ref(ref) for name, ref in self.fetches.items()}
        feeds = {name: flat.inlined_ref(ref) for name, ref in self.feeds.items()}
        return self._replace(fetches=fetches, feeds=feeds)

    def inline_all(self, dtypes: Mapping[str, DType | None], *, loops: bool = False) -> tuple[FlatGraph, RunEndpoints]:
        """Inline every call and branch that the roots need, and with `loops` every While.

        Return that graph and the endpoints in it. Each feed named in `dtypes` becomes a placeholder, so that
        TensorFlow's optimiser cannot bypass the fed value.
        """
        from tfsh._graph.rewrite.feeding import FeedTarget, with_feeds

        names = self.names.inline_needed_by(self.roots, loops=loops)
        endpoints = self._replace(names=names).in_flat_graph(names.flat)
        feeds = {
            name: FeedTarget(endpoints.feeds[name], dtype or FLOAT32, self.selector(name))
            for name, dtype in dtypes.items()
        }
        fed = with_feeds(names.flat, feeds)
        return fed.flat, endpoints.in_flat_graph(fed.flat)._replace(feeds={**endpoints.feeds, **fed.placeholders})

    def selector(self, name: str) -> Selector | None:
        """Return the iterations that the feed `name` selects, with a part for each loop around it."""
        typed = self.names.split(name)[1]
        return typed and pad_selector(typed, len(self.names.loops_around(self.feeds[name].node)))


def resolve(
    names: NameResolver,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    loops: bool = False,
) -> RunEndpoints:
    """Resolve names to tensors, and expand globs. Each node is a top-level name or a call path.

    A name may be inside a While, or select iterations with @, only if `loops` is set. Globs give all their matches
    here, which suits drawing and listing. For a run, use `resolve_run`.
    """
    words = [*fetches, *feeds, *targets]
    for word in () if loops else words:
        if names.split(word)[1] is not None:
            hint = "`run` fetches and feeds them"
            raise InputError(
                f"this command cannot take the iterations of a loop, as in {word}", hint, code="UNIMPLEMENTED"
            )
    names = names.inline_for(words, loops=loops)
    for name in targets:
        if names.split(name)[1] is not None:
            raise InputError(f"a target runs in every iteration, so it cannot be written as {name}", "leave out the @")
    fetched = {name: names.tensor(name) for word in fetches for name in names.expand(word)}
    fed = {name: names.tensor(name, "feed") for name in feeds}
    targeted = {name: TensorRef(names.tensor(name.removeprefix("^")).node, CONTROL) for name in targets}
    first: dict[tuple[TensorRef, Selector | None], str] = {}
    for name, ref in fed.items():
        other = first.setdefault((ref, names.split(name)[1]), name)
        if other != name:
            raise InputError(f"{other} and {name} are the same tensor, and both are fed")
    return RunEndpoints(names, fetched, fed, targeted)


def resolve_run(
    names: NameResolver,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    loops: bool = False,
) -> tuple[RunEndpoints, list[str]]:
    """Resolve the names of a run, and return them with notes on the glob matches that were left out.

    A fetch that names an op with no outputs, such as a training op, becomes a target.

    A glob must not change state. A match is left out if it needs a side effect that the run would not have without its
    globs. So are matches in the loops and branches of a jit_compile function, unless the glob has no others.
    """
    endpoints = resolve(names, fetches, feeds, targets, loops=loops)
    names = endpoints.names
    if ops := [word for word in fetches if _is_op_without_outputs(endpoints, word)]:
        fetches = [word for word in fetches if word not in ops]
        endpoints = resolve(names, fetches, feeds, [*targets, *ops], loops=loops)
    globs = {word: names.expand(word) for word in fetches if names.is_pattern(word)}
    if not globs:
        return endpoints, []
    explicit = [name for word in fetches if word not in globs for name in names.expand(word)]
    explicit_roots = [*(endpoints.fetches[name] for name in explicit), *endpoints.targets.values()]
    with_effects = _with_added_effects(endpoints, explicit_roots or _harmless_defaults(names, feeds))
    kept = set(explicit)
    for glob, matches in globs.items():
        kept.update(_matches_to_run(endpoints, glob, matches, with_effects))
    kept_fetches = {name: ref for name, ref in endpoints.fetches.items() if name in kept}
    return endpoints._replace(fetches=kept_fetches), _left_out_notes(endpoints, kept, with_effects)


def _is_op_without_outputs(endpoints: RunEndpoints, word: str) -> bool:
    """Return whether a fetch names a node that has no outputs, with neither an output index nor an iteration."""
    names = endpoints.names
    if word not in endpoints.fetches or names.signature_port(word) or ":" in word or "@" in word:
        return False
    return not names.has_outputs(endpoints.fetches[word].node)


def _matches_to_run(endpoints: RunEndpoints, glob: str, matches: list[str], with_effects: set[str]) -> list[str]:
    """Return the matches of one glob that are fetched. Raise InputError if they all have side effects."""
    harmless = [name for name in matches if name not in with_effects]
    if not harmless:
        raise InputError(
            f"every match of {glob!r} has side effects, and a glob never runs those: {listed(matches, 4)}",
            f"name one to run it: run {quoted(matches[0])}",
            code="FAILED_PRECONDITION",
        )
    return [name for name in harmless if not endpoints.names.is_hidden_by_xla(endpoints.fetches[name])] or harmless


def _left_out_notes(endpoints: RunEndpoints, kept: set[str], with_effects: set[str]) -> list[str]:
    """Return notes that list the glob matches which are not fetched, and say why."""
    notes = []
    if left_out := [name for name in endpoints.fetches if name in with_effects]:
        count = counted(len(left_out), "node")
        notes.append(f"left out {count} with side effects, which a glob never runs: {listed(left_out, 3)}")
    if left_out := [name for name in endpoints.fetches if name not in kept and name not in with_effects]:
        count = counted(len(left_out), "node")
        notes.append(
            f"left out {count} in the loops, branches and modules of jit_compile functions: {listed(left_out, 3)}"
        )
    return notes


def _with_added_effects(endpoints: RunEndpoints, plain_roots: Sequence[TensorRef]) -> set[str]:
    """Return the fetches that need a side effect which `plain_roots` do not need."""
    names = endpoints.names
    is_flat = any(map(names.is_inner, endpoints.refs))
    graph = names.graph_for(endpoints.refs)

    def located(ref: TensorRef) -> TensorRef:
        return names.flat.inlined_ref(ref) if is_flat else ref

    def with_calls(refs: Iterable[TensorRef]) -> list[TensorRef]:
        return [each for ref in refs for each in (located(ref), *names.control_dependencies(ref))]

    fed = {located(ref) for name, ref in endpoints.feeds.items() if names.split(name)[1] is None}
    plain = set(graph.needed(with_calls(plain_roots), fed))
    added = [name for name in graph.needed(with_calls(endpoints.fetches.values()), fed) if name not in plain]
    causes = dependents(graph, [name for name in added if names.may_have_effect(graph.nodes[name])], fed)
    found = set()
    for name, fetch in endpoints.fetches.items():
        if any(ref.node in causes and ref not in fed for ref in with_calls([fetch])):
            found.add(name)
    return found


def _harmless_defaults(names: NameResolver, feeds: Sequence[str]) -> list[TensorRef]:
    """Return the tensors that a run with no fetches computes, without any guessed outputs that have side effects."""
    if names.signature is not None:
        return names.signature.roots
    if len(names.model.signatures) > 1 or not names.outputs:
        return []
    with_effects = _guesses_with_effects(names, feeds)
    return [names.outputs[name].ref for name in default_fetches(names, feeds) if name not in with_effects]


def _guesses_with_effects(names: NameResolver, feeds: Sequence[str]) -> dict[str, str]:
    """Map each guessed output that has a side effect to the node that has it. With a signature, nothing is guessed."""
    if names.signature is not None:
        return {}
    graph = names.model.graph
    fed = _fed_outside_loops(names, feeds)
    with_effects = set(nodes_with_known_effect(graph))
    if not with_effects:
        return {}
    needed = graph.needed([port.ref for port in names.outputs.values()], fed)
    causes = dependents(graph, [name for name in needed if name in with_effects], fed)
    return {name: causes[name] for name in names.outputs if name in causes}


def _fed_outside_loops(names: NameResolver, feeds: Sequence[str]) -> set[TensorRef]:
    """Return the fed tensors, without those that are fed at an iteration of a loop."""
    return {names.tensor(name, "feed") for name in feeds if names.split(name)[1] is None}


def default_fetches(names: NameResolver, feeds: Sequence[str] = ()) -> list[str]:
    """Return what a run fetches if the user names nothing.

    That is the signature's outputs. Without a signature, it is the likely outputs that can be computed from `feeds`
    and have no side effects. If the likeliest has side effects, the others are no substitute for it, so all are
    returned: see `ResolvedRun.refuse_guessed_effects`.
    """
    if names.signature and names.signature.call and not names.outputs:
        return [names.signature.call]
    _require_outputs(names)
    if names.signature is not None:
        return list(names.outputs)
    fed = _fed_outside_loops(names, feeds)
    blocked = _needing_more_feeds(names, fed) if len(names.outputs) > 1 else set()
    likely = [name for name in names.outputs if name not in blocked] or list(names.outputs)[:1]
    with_effects = _guesses_with_effects(names, feeds)
    if likely[0] in with_effects:
        return likely
    return [name for name in likely if name not in with_effects]


def _require_outputs(names: NameResolver) -> None:
    """Raise InputError if the model has no outputs to fetch by default."""
    model = names.model
    if names.signature is None and len(model.signatures) > 1:
        hint = f"add --sig with one of: {listed(map(quoted, model.signatures))}"
        raise InputError("the model has several signatures and no default", hint)
    if names.outputs:
        return
    if model.functions and not model.graph.nodes:
        hint = f"add --sig with one of its functions: {listed(map(quoted, model.functions))}"
        raise InputError("a function library has no graph to run", hint)
    raise InputError("there is nothing to fetch: the model has no obvious outputs", "name a tensor; `ls` lists them")


def _needing_more_feeds(names: NameResolver, fed: set[TensorRef]) -> set[str]:
    """Return the outputs and their ancestors that depend on a placeholder which is not fed."""
    graph = names.model.graph
    blocked: set[str] = set()
    # Feeding a tensor cuts the graph there, so `Graph.downstream` would find too much.
    for name in graph.needed([port.ref for port in names.outputs.values()], fed):
        has_blocked_input = any(ref.node in blocked and ref not in fed for ref in graph.inputs(name))
        if has_blocked_input or graph.ops[name] in MUST_BE_FED:
            blocked.add(name)
    return blocked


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
        self._guessed_effects = _guesses_with_effects(names, feeds) if uses_defaults else {}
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
