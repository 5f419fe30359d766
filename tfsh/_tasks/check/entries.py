"""Decide what to check: signatures, likely outputs, the functions of a library, or the tensors of one run."""

from __future__ import annotations

from tfsh._errors import InputError, listed
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._tasks.check.findings import EntryPoint
from tfsh._tasks.request import RunRequest
from tfsh._text import quoted

OUTPUTS = "(outputs)"  # the key of an entry point that is not a signature


def entries_of(names: NameResolver, request: RunRequest, *, one_signature: bool = False) -> list[EntryPoint]:
    """Return the entry points to check: the request's fetches and targets, or without any, every signature.

    With `one_signature`, only the signature of `names` is taken.
    """
    model = names.model
    if model.source.format == "checkpoint":
        hint = f"check GRAPH --checkpoint {quoted(model.source.path)}"
        raise InputError("a checkpoint holds values but no graph", hint)
    endpoints = resolve(names, request.fetches, list(request.feeds), request.targets, loops=True)
    fed = {ref for ref in endpoints.feeds.values() if not endpoints.names.is_inner(ref)}
    if endpoints.roots:
        roots = [
            endpoints.names.top_level_ref(ref) if endpoints.names.is_inner(ref) else ref for ref in endpoints.roots
        ]
        return [EntryPoint(OUTPUTS, roots, fed, label=listed([*request.fetches, *request.targets], 4))]
    if model.signatures:
        entries = []
        for signature in [names.signature] if one_signature and names.signature else model.signatures.values():
            inputs = {port.ref for port in signature.inputs.values()}
            entries.append(EntryPoint(signature.key, signature.roots, fed | inputs))
        return entries
    if not model.graph.nodes:
        return [EntryPoint(name, function=name) for name in model.functions]
    roots = [port.ref for port in names.outputs.values()]
    return [EntryPoint(OUTPUTS, roots, fed, label=listed(names.outputs, 4) or "the graph")]
