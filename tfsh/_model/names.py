"""What a typed name means: a signature key, a tensor, a node, or a tensor inside a function, in that order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from tfsh._errors import InputError, listed, unknown
from tfsh._graph import functions as fn
from tfsh._graph.attrs import declared_spec
from tfsh._graph.dtypes import Spec
from tfsh._graph.flow import BRANCHES
from tfsh._graph.graph import CONTROL, Graph, Ref, parse_ref
from tfsh._model import likely_ports
from tfsh._model.model import Model
from tfsh._model.signatures import Port, Signature

if TYPE_CHECKING:
    from tfsh._graph.rewrite.flat import Flat

Role = Literal["fetch", "feed"]


def is_glob(word: str) -> bool:
    return any(character in word for character in "*?[")


def glob_matches(name: str, pattern: str) -> bool:
    """Whether `pattern` matches all of `name`, or all that follows one of its slashes."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"*/{pattern}")


def name_matches(name: str, word: str | None) -> bool:
    """The filter of a listing: a glob, or else any part of the name."""
    return not word or (glob_matches(name, word) if is_glob(word) else word in name)


class Names:
    """The names of a model under one signature, or under none.

    `lookup` finds the definitions of ops. Looking gets by with the model's own; running needs the library's.
    """

    def __init__(
        self,
        model: Model,
        signature: Signature | None,
        lookup: fn.OpLookup | None = None,
        *,
        branches: bool = False,
        also: Sequence[Ref] = (),
    ) -> None:
        self.model = model
        self.signature = signature
        self._lookup = lookup
        self._branches = branches
        self._also = also  # top-level tensors whose calls are opened, besides the signature's

    @cached_property
    def _hidden(self) -> set[str]:
        return likely_ports.chores(self.model.graph)

    @cached_property
    def inputs(self) -> dict[str, Port]:
        if self.signature is not None:
            return self.signature.inputs
        return self._ports(likely_ports.likely_inputs(self.model.graph, self._hidden))

    @cached_property
    def outputs(self) -> dict[str, Port]:
        """The signature's, or a guess with the likeliest first."""
        if self.signature is not None:
            return self.signature.outputs
        return self._ports(likely_ports.likely_outputs(self.model.graph, self._hidden))

    def _ports(self, names: list[str]) -> dict[str, Port]:
        return {name: Port(Ref(name), self.model.declared(Ref(name))) for name in names}

    @cached_property
    def flat(self) -> Flat:
        """The model with the calls inlined that the signature reaches; with no signature, all but the saver's."""
        from tfsh._graph.rewrite.flatten import flatten

        model = self.model.whole if self._lookup and self.model.functions else self.model
        if self.signature is not None:
            roots = [port.ref for port in self.signature.outputs.values()]
        else:
            roots = (
                [Ref(name, CONTROL) for name in model.graph.nodes if name not in self._hidden]
                if model.functions
                else []
            )
        return flatten(model.graph, [*roots, *self._also], self.lookup, branches=self._branches)

    @property
    def lookup(self) -> fn.OpLookup:
        return self._lookup or self.model.op_defs.get

    @cached_property
    def deep(self) -> Names:
        """These names, and also those in the branches of If and Case."""
        model = self.model
        bodies = [model.graph.nodes.values(), *(function.node_def for function in model.functions.values())]
        if self._branches or not model.functions or not any(node.op in BRANCHES for body in bodies for node in body):
            return self
        return Names(model, self.signature, self._lookup, branches=True, also=self._also)

    def reaching(self, words: Iterable[str]) -> Names:
        """`deep` if any of `words` names something in a branch. Otherwise If and Case are left as they are."""
        for word in words:
            node = parse_ref(word).node
            if self.keyed(word) or node in self.model.graph.nodes or self.deep is self:
                continue
            if is_glob(word):
                if any(path not in self.flat.nodes and glob_matches(path, node) for path in self.deep.listing()):
                    return self.deep
            elif not self.flat.ending_with(node):
                return self.deep
        return self

    def opening(self, refs: Iterable[Ref]) -> Names:
        """`deep`, with every call opened that `refs` need, whichever signature it belongs to."""
        deep, functions = self.deep, self.model.functions
        flat = deep.flat
        needed = flat.needed(map(flat.ref, refs)) if functions else []
        closed = [name for name in needed if flat.nodes[name].op in BRANCHES or fn.called(flat.nodes[name], functions)]
        also = [Ref(name, CONTROL) for name in closed if name not in flat.inner]
        return Names(self.model, self.signature, self._lookup, branches=True, also=also) if also else deep

    def is_inner(self, ref: Ref) -> bool:
        return ref.node not in self.model.graph.nodes

    def outermost(self, ref: Ref) -> Ref:
        """A top-level tensor itself, and for any other the top-level node that holds it, as a control dependency."""
        return Ref(self.flat.inner[ref.node].call, CONTROL) if self.is_inner(ref) else ref

    def graph_for(self, refs: list[Ref]) -> Graph:
        """The flattened graph if any of `refs` needs it."""
        return self.flat if any(map(self.is_inner, refs)) else self.model.graph

    def keyed(self, name: str, role: Role = "fetch") -> Port | None:
        if self.signature is None:
            return None
        first, second = self.signature.outputs, self.signature.inputs
        return (first.get(name) or second.get(name)) if role == "fetch" else (second.get(name) or first.get(name))

    def tensor(self, name: str, role: Role = "fetch") -> Ref:
        """Its node is a top-level name or a call path. The output index is not checked."""
        if port := self.keyed(name, role):
            if self.is_inner(port.ref):
                raise InputError(f"the signature maps {name!r} to {port.ref}, which is not in the graph")
            return port.ref
        ref = parse_ref(name)
        if ref.node in self.model.graph.nodes:
            return ref
        paths = self.flat.ending_with(ref.node) if self.model.functions else []
        if len(paths) > 1:
            candidates = listed(map(self.flat.short, paths))
            raise InputError(f"{name!r} could be any of {len(paths)} tensors", f"candidates: {candidates}")
        if not paths:
            raise self._unknown(name, role)
        return Ref(paths[0], ref.output)

    def expand(self, word: str) -> list[str]:
        """The names that a fetch stands for: itself, the parts of a sparse output, or a glob's matches."""
        if self.keyed(word):
            return [word]
        if self.signature and (parts := [key for key in self.outputs if key.startswith(f"{word}.")]):
            return parts
        if not is_glob(word):
            return [word]
        pattern, output = parse_ref(word)
        keys = [key for key in (self.outputs if self.signature else ()) if fnmatchcase(key, word)]
        paths = [path for path in self.listing() if glob_matches(path, pattern)]
        if self.signature is not None:  # not the saver, nor the placeholders of other signatures
            reached = set(self.flat.needed(self.flat.ref(port.ref) for port in self.outputs.values()))
            paths = [path for path in paths if path in reached] or paths
        names = keys + [self.short(path) + (f":{output}" if output else "") for path in paths]
        if not names:
            raise InputError(f"no tensor matches {word!r}", "`ls` lists them", code="NOT_FOUND")
        return names

    def listing(self) -> Iterator[str]:
        """Every node: the top-level ones, then those inside functions by call path."""
        yield from self.model.graph.nodes
        if self.model.functions:
            yield from (path for path in self.flat.inner if not self.flat.is_plumbing(path) or path in self.flat.calls)

    def short(self, path: str) -> str:
        """A readable name that means `path` when typed."""
        if path in self.model.graph.nodes:
            return path
        short = self.flat.short(path)
        return path if self.keyed(short) else short

    def label(self, ref: Ref, role: Role = "feed") -> str:
        """What to call a tensor in a message: its signature key, if it has one."""
        ports = {} if self.signature is None else self.signature.inputs if role == "feed" else self.signature.outputs
        key = next((key for key, port in ports.items() if port.ref == ref), None)
        if key is not None:
            return key
        short = self.short(ref.node)
        return short if ref.output <= 0 and not self.keyed(short) else f"{short}:{max(ref.output, 0)}"

    def declared(self, ref: Ref) -> Spec:
        if self.is_inner(ref):
            return declared_spec(self.flat.calls.get(ref.node) or self.flat.nodes[ref.node], ref.output)
        return self.model.declared(ref)

    def _unknown(self, name: str, role: Role) -> InputError:
        others = [key for key, each in self.model.signatures.items() if name in each.inputs or name in each.outputs]
        what = "tensor or output" if role == "fetch" else "tensor or input"
        if others:
            hint = f"it is a key of another signature: add --sig {others[0]}"
            return InputError(f"no {what} named {name!r}", hint, code="NOT_FOUND")
        wanted = parse_ref(name).node
        holders = [
            function
            for function, body in self.model.functions.items()
            if any(f"/{node.name}".endswith(f"/{wanted}") for node in body.node_def)
        ]
        if holders:
            return self._out_of_reach(name, holders)
        ports = self.outputs if role == "fetch" else self.inputs
        otherwise = (
            f"{'outputs' if role == 'fetch' else 'inputs'}: {listed(ports)}" if ports else "`ls` lists the nodes"
        )
        return unknown(what, name, [*ports, *map(self.short, self.listing())], otherwise)

    def _out_of_reach(self, name: str, holders: list[str]) -> InputError:
        flat = self.flat
        for path in flat.needed(flat.ref(port.ref) for port in self.outputs.values()):
            node = flat.nodes[path]
            for function in (each for each in fn.reachable([node], flat.functions) if each in holders):
                owner = self.short(path)
                if node.op in BRANCHES and self.deep is not self and self.deep.flat.ending_with(parse_ref(name).node):
                    message = f"{name!r} is in a branch of the {node.op} node {owner}, which this command cannot enter"
                    return InputError(message, f"use that node's outputs ({owner}:0)", code="UNIMPLEMENTED")
                return InputError(
                    f"{name!r} is inside {function}, which the {node.op} node {owner} may run many times or never",
                    f"fetch that node's outputs ({owner}:0), or run the body once: call {function} ...",
                    code="UNIMPLEMENTED",
                )
        model = self.model
        for key, signature in model.signatures.items():
            nodes = (model.graph.nodes[each] for each in model.graph.needed(p.ref for p in signature.outputs.values()))
            if signature is not self.signature and set(holders).intersection(fn.reachable(nodes, model.functions)):
                message = f"{name!r} is inside a function of another signature"
                return InputError(message, f"add --sig {key}", code="NOT_FOUND")
        message = f"{name!r} is inside {holders[0]}, which no signature calls"
        return InputError(message, f"run it directly: call {holders[0]} ...", code="NOT_FOUND")
