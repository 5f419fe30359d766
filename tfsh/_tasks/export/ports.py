"""Find inputs and outputs in a draft, and give them other names, in the graph and in its signatures."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from tfsh._errors import InputError
from tfsh._graph import protos
from tfsh._graph.graph import VARIABLES, Ref, parse_ref
from tfsh._graph.rewrite.extract import NODE_NAME
from tfsh._model.composites import composite_inputs
from tfsh._model.signatures import read_signatures
from tfsh._tasks.export.draft import Draft

Side = Literal["inputs", "outputs"]
_SIDES: tuple[Side, ...] = ("inputs", "outputs")


def owners(draft: Draft, name: str, sig: str | None, *sides: Side) -> list[str]:
    """The signatures that have the key `name`: any of them, or only `sig`."""
    definitions = draft.meta.signature_def
    keys = [sig] if sig else sorted(read_signatures(draft.meta))
    return [key for key in keys if any(name in getattr(definitions[key], side) for side in sides or _SIDES)]


def rename(draft: Draft, wishes: Mapping[str, str], sig: str | None, *, nodes_too: bool) -> dict[str, str]:
    """A key is renamed in the signatures, and with `nodes_too` in the graph; any other name is a node's.

    Returns every name that changed. The parts of a TF2 ragged or sparse input follow the whole.
    """
    renames = dict(wishes)
    for old, new in wishes.items():
        for key in owners(draft, old, sig, "inputs"):
            whole = composite_inputs(draft.names(key)).get(old)
            for part in whole.parts if whole else ():
                renames.setdefault(part, new + part.removeprefix(old))
    tensors = {}
    for old, new in renames.items():
        keys = owners(draft, old, sig)
        if old in wishes and (nodes_too or not keys) and (ref := _renamed_tensor(draft, old, keys, sig)):
            tensors[ref] = new
    for key in [sig] if sig else list(draft.meta.signature_def):
        signature = draft.meta.signature_def[key]
        for entries in (signature.inputs, signature.outputs, signature.defaults):
            if _rename_keys(entries, renames, key):
                draft.changed_signatures.add(key)
    _rename_tensors(draft, tensors)
    return renames


def _renamed_tensor(draft: Draft, old: str, keys: list[str], sig: str | None) -> Ref | None:
    names = draft.names(keys[0] if keys else sig)
    if keys and not names.keyed(old):  # a sparse or ragged tensor, whose parts keep their nodes
        return None
    ref = names.tensor(old, "feed")
    if names.is_inner(ref) or names.model.graph.ops[ref.node] in VARIABLES:
        raise InputError(
            f"cannot rename {old}: it is neither an input nor an output", "--fetches makes a tensor an output"
        )
    return ref


def _rename_keys(entries: Any, renames: Mapping[str, str], signature: str) -> bool:
    """All at once, so that two keys can be swapped."""
    moved = {}
    for old in renames.keys() & entries.keys():
        moved[old] = type(entries[old])()
        moved[old].CopyFrom(entries[old])
        del entries[old]
    for old, entry in moved.items():
        if renames[old] in entries:
            raise InputError(f"cannot rename {old}: signature {signature} already has {renames[old]}")
        entries[renames[old]].CopyFrom(entry)
    return bool(moved)


def refuse_bad_parameters(draft: Draft, new_names: Collection[str]) -> None:
    """Python's loader makes a parameter of each input of a SavedModel's signatures."""
    for key, signature in draft.meta.signature_def.items():
        parameters = {name: _parameter(name) for name in signature.inputs}
        for name in sorted(parameters.keys() & set(new_names)):
            refusal = f"TensorFlow's Python API could not use {key} with an input named {name}"
            if keyword.iskeyword(parameters[name]) or name == "self":
                raise InputError(f"{refusal}, which is a word of Python", "choose another name")
            if twins := [other for other in parameters if other != name and parameters[other] == parameters[name]]:
                raise InputError(f"{refusal}, which it cannot tell from {twins[0]}", "choose another name")


def _parameter(name: str) -> str:
    """As TensorFlow's `sanitize_arg_name`."""
    return ("" if name[:1].isalpha() else "arg_") + re.sub(r"\W", "_", name)


def _rename_tensors(draft: Draft, tensors: Mapping[Ref, str]) -> None:
    """One output of several gets a node of its own."""
    nodes = draft.model().graph.nodes
    whole = {ref.node: new for ref, new in tensors.items() if len(draft.catalog.outputs(nodes[ref.node])) < 2}
    taken = nodes.keys() - whole.keys()
    for ref, new in tensors.items():
        if not NODE_NAME.fullmatch(new):
            raise InputError(f"{new!r} cannot be the name of a node", "use letters, digits, and . _ / -")
        if new in taken:
            raise InputError(f"cannot rename {ref.node}: the graph already has a node named {new}")
        taken.add(new)
    draft.rename_nodes(whole)
    aliases = {ref: Ref(new) for ref, new in tensors.items() if ref.node not in whole}
    with draft.editing() as graph:
        for ref, alias in aliases.items():
            graph.identity(ref, draft.catalog.dtype(graph.nodes[ref.node], ref.output), name=alias.node)
    for _, info in plain_infos(draft):
        if parse_ref(info.name) in aliases and not draft.meta.HasField("object_graph_def"):
            info.name = str(aliases[parse_ref(info.name)])


def plain_infos(draft: Draft, *sides: Side) -> Iterator[tuple[str, protos.TensorInfo]]:
    """The plain tensors of the signatures, each with its signature."""
    for key in read_signatures(draft.meta):
        for side in sides or _SIDES:
            for info in getattr(draft.meta.signature_def[key], side).values():
                if info.name:
                    yield key, info
