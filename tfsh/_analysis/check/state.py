"""Whether loading gives a signature the state that it reads: variables, tables and assets."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfsh._analysis.check.nodes import Fault
from tfsh._errors import counted, listed
from tfsh._graph import functions as fn
from tfsh._graph.attrs import text_attr
from tfsh._graph.graph import CONTROL, VARIABLES, Ref
from tfsh._graph.op_effects import READS, effect
from tfsh._graph.rewrite.flat import Flat
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions

TABLES = frozenset({"HashTable", "HashTableV2"})  # the mutable kinds start out empty, and that is no fault
_PASSES_ON = frozenset(f"{ref}{op}" for ref in ("", "Ref") for op in ("Identity", "Enter", "Switch"))
_ONLY_ASKS = frozenset({"VarIsInitializedOp", "IsVariableInitialized", "DisableCopyOnRead", "DestroyResourceOp"})


class Entry(NamedTuple):
    """One way into the model: a signature, the tensors that the user named, or a function of a library."""

    key: str
    roots: Sequence[Ref] = ()
    fed: Collection[Ref] = ()
    function: str = ""
    label: str = ""  # where the key says little


class Finding(NamedTuple):
    fault: Fault
    nodes: Sequence[str]
    breaks: Collection[str] | None  # keys of entries; None when loading fails


def restore_op(model: Model) -> str | None:
    """The saver's op, if loading runs it."""
    saver = state.saver(model)
    return saver.restore if saver and model.checkpoint is not None else None


def load_roots(model: Model, options: LoadOptions) -> list[Ref]:
    """What runs before any signature does; see `_runtime/session/start.py`."""
    names = [restore_op(model), state.main_op(model) if model.source.format == "savedmodel" else None]
    if options.init:
        restored = state.checkpoint_keys(model)
        names += [op for name, op in state.initialisers(model).items() if name not in restored]
        names += state.table_initialisers(model)
    return [Ref(name, CONTROL) for name in names if name]


class _Use(NamedTuple):
    order: list[str]
    read: dict[str, str]  # what is read before it is set, with a node that stands for it
    written: set[str]


class StateCheck:
    def __init__(self, model: Model, flat: Flat, options: LoadOptions, entries: Sequence[Entry]) -> None:
        self.model, self.flat, self.options = model, flat, options
        self.by_c_loader = model.source.format == "savedmodel" and not options.checkpoint
        self.restore = restore_op(model)
        self.load = self._use(Entry("", [ref for ref in load_roots(model, options) if ref.node != self.restore]))
        self.uses = {entry.key: self._use(entry) for entry in entries}

    def findings(self) -> Iterator[Finding]:
        yield from self._checkpoint()
        yield from self._unset()
        yield from self._assets()

    @cached_property
    def _origins(self) -> dict[str, str]:
        """Each variable and table, and each node that only passes one on, with the node that it comes from."""
        flat = self.flat
        waiting = flat.named(VARIABLES | TABLES)
        origins = {name: name for name in waiting}
        for name in waiting:
            for user in flat.consumers.get(name, ()):
                if user not in origins and flat.ops[user] in _PASSES_ON and flat.inputs(user)[0].node == name:
                    origins[user] = origins[name]
                    waiting.append(user)
        return origins

    def _resource(self, ref: Ref) -> str | None:
        """Nodes with one shared name are one variable or table."""
        name = self._origins.get(ref.node)
        return name and f"{self.flat.ops[name] in TABLES}/{text_attr(self.flat.nodes[name], 'shared_name') or name}"

    def _use(self, entry: Entry) -> _Use:
        flat, fed = self.flat, {self.flat.ref(ref) for ref in entry.fed}
        roots = [flat.ref(ref) for ref in entry.roots]
        use = _Use(flat.needed(roots, fed), {}, set())
        reached = set(use.order)

        def read(ref: Ref) -> None:
            key = self._resource(ref)
            if key and key not in use.written and (origin := self._origins[ref.node]) in reached:
                use.read.setdefault(key, origin)

        for name in use.order:
            op, inputs = flat.ops[name], [ref for ref in flat.inputs(name) if ref.output != CONTROL]
            if op in _ONLY_ASKS or op in _PASSES_ON or not any(ref.node in self._origins for ref in inputs):
                continue
            sets = op in state.ASSIGNS or bool(state.TABLE_FILLERS.match(op))
            # What a branch or a loop does with a handle is not followed, so one that may set it is trusted to.
            bodies = fn.with_bodies([flat.nodes[name]], flat.functions)[1:]
            if any(node.op in state.ASSIGNS or state.TABLE_FILLERS.match(node.op) for node in bodies):
                use.written.update(filter(None, map(self._resource, inputs)))
            for ref in inputs[sets:]:
                read(ref)
            if sets and (key := self._resource(inputs[0])):
                use.written.add(key)
        for ref in roots:
            if ref.output != CONTROL and flat.ops.get(self._origins.get(ref.node, "")) in ("Variable", "VariableV2"):
                read(ref)
        return use

    @cached_property
    def _lacking(self) -> list[str]:
        """The keys that the model's saver asks for in vain."""
        checkpoint = self.model.checkpoint
        keys = state.saved_keys(self.model).values() if checkpoint else ()
        return [key for key in dict.fromkeys(keys) if checkpoint and key not in checkpoint.entries]

    def _checkpoint(self) -> Iterator[Finding]:
        model, checkpoint = self.model, self.model.checkpoint
        if checkpoint is None:
            return
        fix = "use the checkpoint that was saved with this graph: --checkpoint PATH"
        keys, variables = state.checkpoint_keys(model), state.variables(model)
        if self._lacking and (self.by_c_loader or not keys):
            message = f"{checkpoint.prefix} lacks {counted(len(self._lacking), 'variable')}: {listed(self._lacking, 4)}"
            yield Finding(Fault("wrong-checkpoint", message, fix, "import"), [], None)
        for name, key in keys.items():
            wanted, saved = variables[name].spec, checkpoint.entries[key].spec
            # A part of a partitioned variable has the key of the whole, and old graphs say [] for any shape.
            sized = wanted.shape and "/part_" not in name
            if wanted.dtype != saved.dtype or (sized and not wanted.admits([size or 0 for size in saved.shape or ()])):
                message = f"variable {name} is {wanted}, but {saved} in {checkpoint.prefix}"
                yield Finding(Fault("wrong-checkpoint", message, fix, "import"), [name], None)

    def _restored(self) -> set[str]:
        if self.restore and (self.by_c_loader or not self._lacking):
            return self._use(Entry("", [Ref(self.restore, CONTROL)])).written
        return {key for name in state.checkpoint_keys(self.model) if (key := self._resource(Ref(name)))}

    def _unset(self) -> Iterator[Finding]:
        ready = self._restored() | self.load.written
        groups: dict[tuple[bool, str], tuple[dict[str, None], set[str]]] = {}
        for key, use in self.uses.items():
            for resource, name in use.read.items():
                if resource not in ready:
                    setters = (other for other, each in self.uses.items() if other != key and resource in each.written)
                    names, keys = groups.setdefault((self.flat.ops[name] in TABLES, next(setters, "")), ({}, set()))
                    names[self.flat.short(name)] = None
                    keys.add(key)
        for (table, setter), (names, keys) in groups.items():
            kind, noun = ("uninitialised-table", "table") if table else ("unrestored-variable", "variable")
            never = "never initialised" if table else "never restored"
            message = f"{counted(len(names), noun)} {'is' if len(names) == 1 else 'are'} {never}: {listed(names, 4)}"
            if setter:
                fix = f"run signature {setter} first, which sets {'it' if len(names) == 1 else 'them'}"
            elif self.options.connect:
                fix = "nothing, if another client of the server has set them"
            else:
                fix = self._table_advice() if table else state.restoring_advice(self.model)
            if setter or self.options.connect:
                yield Finding(Fault(kind, message, fix, "never"), list(names), ())
            else:
                yield Finding(Fault(kind, message, fix, "run"), list(names), keys)

    def _table_advice(self) -> str:
        initialisers = [] if self.options.init else state.table_initialisers(self.model)
        if not initialisers:
            return "nothing in the graph fills it: export again, with the table as an attribute of the saved object"
        return f"load with --init; in C, first run {listed(initialisers, 3)} in a step of its own"

    def _files(self) -> Mapping[Ref, str]:
        """Assets, and the files that tables are filled from."""
        flat = self.flat
        files = {flat.ref(ref): path for ref, path in state.assets(self.model).items() if ref.node in flat.nodes}
        for name in flat.named(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")):
            for ref in flat.inputs(name)[1:2]:
                if flat.origin(ref) not in files and len(paths := state.string_constant(flat, ref)) == 1:
                    files[flat.origin(ref)] = paths[0]
        return files

    def _opens(self, ref: Ref, use: _Use, holders: set[str]) -> bool:
        """Whether `use` reads the file that `ref` names. `holders` gains the variables that are given the name."""
        flat, derived = self.flat, {ref.node}
        for name in use.order:
            inputs = [each for each in flat.inputs(name) if each.output != CONTROL]
            if any(each.node in derived or self._resource(each) in holders for each in inputs):
                derived.add(name)
                if any(effect(node) == READS for node in fn.with_bodies([flat.nodes[name]], flat.functions)):
                    return True
                if flat.ops[name] in state.ASSIGNS and (key := self._resource(inputs[0])):
                    holders.add(key)
        return False

    def _assets(self) -> Iterator[Finding]:
        assets = state.assets(self.model)
        for ref, path in self._files().items():
            if "://" in path or os.path.exists(path):
                continue
            if ref in assets:
                message, fix = f"asset {path} is missing", "copy the assets/ folder from the export"
            else:
                message = f"a table is filled from {path}, which is missing"
                fix = "put the file there, or export again with the file as an asset"
            holders: set[str] = set()
            at_load = self._opens(ref, self.load, holders)
            keys = [key for key, use in self.uses.items() if self._opens(ref, use, set(holders))]
            yield Finding(Fault("missing-asset", message, fix, "run"), [ref.node], None if at_load else keys)
