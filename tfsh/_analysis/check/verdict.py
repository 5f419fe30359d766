"""Will each signature run on this library? Nothing here imports the model into it, as even that can run kernels.

How much a fault breaks depends on where it is. Importing a graph builds the body of every plain call in it, and
placing it takes in every top-level node, needed or not. Anything else fails only the runs that reach it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tfsh._analysis.check import edges as check_edges
from tfsh._analysis.check.nodes import NEWER, REEXPORT, Fault, Judge, Library
from tfsh._analysis.check.state import TABLES, Entry, Finding, StateCheck, load_roots
from tfsh._errors import InputError, listed
from tfsh._graph import functions as fn
from tfsh._graph import op_effects, protos
from tfsh._graph.attrs import attr
from tfsh._graph.graph import CALLS, PLACEHOLDERS, VARIABLES, Ref, source
from tfsh._graph.rewrite.flatten import flatten
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions

Document = dict[str, Any]


class Site(NamedTuple):
    function: str  # empty at the top level
    node: str

    def __str__(self) -> str:
        return f"{self.node} in {self.function}" if self.node and self.function else self.node or self.function


def _compiled(node: protos.NodeDef | protos.FunctionDef) -> bool:
    return attr(node, "_XlaMustCompile").b


def _lowered(node: protos.NodeDef) -> bool:
    """Whether the node is replaced by its bodies before the graph is placed."""
    return attr(node, "_lower_using_switch_merge").b


class Reach:
    """The nodes and functions that some roots need."""

    def __init__(self, model: Model, nodes: Iterable[str], function: str = "") -> None:
        self._functions = functions = model.functions
        self.nodes = set(nodes)
        self._top = [model.graph.nodes[name] for name in self.nodes] if functions else []
        self._top += [protos.NodeDef(op=function)] if function else []

    def through(self, follow: Callable[[protos.NodeDef], bool]) -> set[str]:
        """The functions that are reached by way of nodes that `follow` accepts."""
        found: set[str] = set()
        stack: list[Iterable[protos.NodeDef]] = [self._top]
        while stack:
            for node in stack.pop():
                for name in fn.mentioned(node, self._functions):
                    if name not in found and name in self._functions and follow(node):
                        found.add(name)
                        stack.append(self._functions[name].node_def)
        return found

    @cached_property
    def functions(self) -> set[str]:
        return self.through(lambda node: True)

    @cached_property
    def uncompiled(self) -> set[str]:
        """XLA has kernels of its own, and ignores devices."""
        return self.through(lambda node: not _compiled(node))

    @cached_property
    def placed(self) -> set[str]:
        return self.through(lambda node: (node.op in CALLS and not _compiled(node)) or _lowered(node))

    def has(self, site: Site, stage: str = "run") -> bool:
        if not site.function:
            return site.node in self.nodes
        return site.function in (
            self.placed if stage == "device" else self.uncompiled if stage == "kernel" else self.functions
        )


class Check:
    def __init__(self, model: Model, options: LoadOptions, entries: Sequence[Entry]) -> None:
        self.model, self.options, self.entries = model, options, entries

    @cached_property
    def _reaches(self) -> dict[str, Reach]:
        needed = self.model.graph.needed
        return {each.key: Reach(self.model, needed(each.roots, each.fed), each.function) for each in self.entries}

    @cached_property
    def _load_roots(self) -> list[Ref]:
        try:
            return load_roots(self.model, self.options)
        except InputError:  # a broken function, which is a finding of its own
            return load_roots(self.model, self.options._replace(init=False))

    @cached_property
    def _load(self) -> Reach:
        return Reach(self.model, self.model.graph.needed(self._load_roots))

    @cached_property
    def _everything(self) -> Reach:
        return Reach(self.model, self.model.graph.nodes)

    def findings(self, library: Library) -> list[Finding]:
        judge = Judge(self.model, library, self.options)
        sites: dict[Fault, list[Site]] = {}
        for site, fault in self._faults(judge):
            sites.setdefault(fault, []).append(site)
        found = [self._weigh(fault, each) for fault, each in sites.items()]
        return [*self._versions(library), *filter(None, found), *self._ports(), *self._state(judge, bool(sites))]

    def _faults(self, judge: Judge) -> Iterator[tuple[Site, Fault]]:
        model = self.model
        verdicts = {name: judge.verdict(node) for name, node in model.graph.nodes.items()}
        yield from ((Site("", name), fault) for name, verdict in verdicts.items() for fault in verdict.faults)
        yield from ((Site("", name), fault) for name, fault in check_edges.graph_faults(model, verdicts))
        for name, function in model.functions.items():
            for node in function.node_def:
                yield from ((Site(name, node.name), fault) for fault in judge.verdict(node).faults)
            yield from ((Site(name, node), fault) for node, fault in check_edges.body_faults(function))
        yield from ((Site(name, ""), fault) for name, fault in check_edges.recursions(model.functions))

    @cached_property
    def _imported(self) -> set[str]:
        return self._everything.through(lambda node: bool(fn.called(node, self.model.functions))) | self._inlined

    @cached_property
    def _inlined(self) -> set[str]:
        return self._everything.through(_lowered)

    def _weigh(self, fault: Fault, sites: list[Site]) -> Finding | None:
        stage = fault.stage
        if stage in ("kernel", "device") and fault.kind in ("missing-kernel", "device-pin"):
            compiled = self._everything.functions - self._everything.uncompiled
            compiled |= {name for name, function in self.model.functions.items() if _compiled(function)}
            sites = [site for site in sites if site.function not in compiled]
        elif stage == "kernel":  # XLA cannot run these either
            stage = "run"
        if fault.stage == "import":
            fatal = [site for site in sites if not site.function or site.function in self._imported]
        elif fault.stage == "run" or self.options.config_proto().graph_options.place_pruned_graph:
            fatal = []
        else:
            fatal = [site for site in sites if not site.function or site.function in self._inlined]
        fatal = fatal or [site for site in sites if self._load.has(site, stage)]
        reaches = {key: [site for site in sites if reach.has(site, stage)] for key, reach in self._reaches.items()}
        first = fatal or next(filter(None, reaches.values()), [])
        names = [str(site) for site in dict.fromkeys([*first, *sites])]
        return Finding(fault, names, None if fatal else [key for key in reaches if reaches[key]]) if sites else None

    def _versions(self, library: Library) -> Iterator[Finding]:
        versions, ours = self.model.graph_def.versions, library.producer
        if versions.min_consumer > ours:
            message = f"the model needs graph version {versions.min_consumer} or later, and the library has {ours}"
            yield Finding(Fault("newer-producer", message, NEWER, "import"), [], None)
        elif ours in versions.bad_consumers:
            message = f"the model names the library's graph version, {ours}, as one that runs it wrongly"
            yield Finding(Fault("newer-producer", message, NEWER, "import"), [], None)
        elif versions.producer > ours:
            wrote = self.model.meta.meta_info_def.tensorflow_version
            message = f"the model is newer than the library: its producer is {versions.producer}"
            message += f"{f' (TensorFlow {wrote})' if wrote else ''}, the library's is {ours}"
            yield Finding(Fault("newer-producer", message, f"if results differ, {NEWER}", "never"), [], ())

    def _ports(self) -> Iterator[Finding]:
        graph = self.model.graph
        for entry in self.entries:
            if absent := [str(ref) for ref in [*entry.roots, *entry.fed] if ref.node not in graph.nodes]:
                message = f"signature {entry.key} names {listed(absent, 4)}, which the graph does not have"
                yield Finding(Fault("dangling-input", message, REEXPORT, "run"), [], [entry.key])
            if entry.key in self.model.signatures:
                nodes = self._reaches[entry.key].nodes
                if unfed := sorted(name for name in nodes if graph.ops[name] in PLACEHOLDERS):
                    message = f"signature {entry.key} needs {listed(unfed, 4)}, which it does not list as an input"
                    fix = "feed the placeholder by its tensor's name too; a server that goes by the signature cannot"
                    yield Finding(Fault("unlisted-input", message, fix, "never"), unfed, ())

    def _state(self, judge: Judge, explained: bool) -> Iterator[Finding]:
        model = self.model
        if not (self._ops & (VARIABLES | TABLES) or state.assets(model)):
            return
        entries = [entry for entry in self.entries if not entry.function]
        try:
            flat = flatten(
                model.graph, [*self._load_roots, *(r for each in entries for r in each.roots)], judge.definition
            )
            yield from StateCheck(model, flat, self.options, entries).findings()
        except InputError as error:
            message = f"variables, tables and assets were not checked: {error.message}"
            fault = Fault("broken-function", message, "mend the function, and check again", "never")
            yield Finding(fault, [], () if explained else None)

    @cached_property
    def _ops(self) -> set[str]:
        bodies = (node.op for function in self.model.functions.values() for node in function.node_def)
        return {*self.model.graph.ops.values(), *bodies}

    def _nodes_of(self, ops: Collection[str]) -> Iterator[tuple[Site, protos.NodeDef]]:
        if ops:
            yield from ((Site("", name), self.model.graph.nodes[name]) for name in self.model.graph.named(ops))
            for name, function in self.model.functions.items():
                yield from ((Site(name, node.name), node) for node in function.node_def if node.op in ops)

    def effects(self) -> list[Document]:
        """The ops that touch files or the network, but for the model's saver."""
        found: dict[tuple[str, str], list[Site]] = {}
        for site, node in self._nodes_of({op for op in self._ops if op_effects.may_have_effect(op)}):
            file = self._input(site, node, 1)
            name = b"".join(attr(file, "value").tensor.string_val) if file and file.op == "Const" else None
            if (effect := op_effects.effect(node, name)) and not self._is_saver(site, node):
                found.setdefault((node.op, effect), []).append(site)
        return [self._use(op, effect, sites) for (op, effect), sites in sorted(found.items())]

    def uses(self, ops: Collection[str]) -> list[Document]:
        found: dict[str, list[Site]] = {}
        for site, node in self._nodes_of(self._ops.intersection(ops)):
            found.setdefault(node.op, []).append(site)
        return [self._use(op, None, sites) for op, sites in sorted(found.items())]

    def _use(self, op: str, effect: str | None, sites: Sequence[Site]) -> Document:
        return {
            "op": op,
            "effect": effect,
            "nodes": [str(site) for site in sites],
            "at_load": any(map(self._load.has, sites)),
            "signatures": [key for key, reach in self._reaches.items() if any(map(reach.has, sites))],
        }

    def _input(self, site: Site, node: protos.NodeDef, at: int) -> protos.NodeDef | None:
        name = source(node.input[at]) if at < len(node.input) else None
        if not site.function:
            return self.model.graph.nodes.get(name or "")
        return next((each for each in self.model.functions[site.function].node_def if each.name == name), None)

    def _is_saver(self, site: Site, node: protos.NodeDef) -> bool:
        """Nearly every model has a saver. It is left out only while it keeps to the checkpoint that it is given."""
        if node.op not in op_effects.SAVES | op_effects.RESTORES or any(r.has(site) for r in self._reaches.values()):
            return False
        return not self._load.has(site) or (node.op in op_effects.RESTORES and self._restores_as_told)

    @cached_property
    def _restores_as_told(self) -> bool:
        saver = state.saver(self.model)
        try:
            flat = flatten(self.model.graph, self._load_roots, self.model.op_defs.get)
        except InputError:
            return False
        for name in flat.needed(self._load_roots, [saver.filename] if saver else []):
            restores = [node.op in op_effects.RESTORES for node in fn.with_bodies([flat.nodes[name]], flat.functions)]
            told = saver and [flat.origin(ref) for ref in flat.inputs(name)[:1]] == [flat.origin(saver.filename)]
            if any(restores[1:]) or (restores[0] and not told):
                return False
        return True
