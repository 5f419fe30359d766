"""How the weights and assets of two models differ. Any change counts, however small."""

from __future__ import annotations

import filecmp
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tfsh._analysis.diff.structure import Structure
from tfsh._analysis.overview import element_count
from tfsh._graph import dtypes, protos
from tfsh._graph.dtypes import Spec
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._values.compare import Difference, compare
from tfsh._values.files.proto import from_proto
from tfsh._values.tensor import Tensor

Document = dict[str, Any]
Reader = Callable[[Sequence[str]], Mapping[str, Tensor]]
_T = TypeVar("_T")

_AT_ONCE = 1 << 24  # elements of one model that are held at a time


def batches(sizes: Iterable[tuple[_T, int]]) -> Iterator[list[_T]]:
    batch: list[_T] = []
    total = 0
    for item, size in sizes:
        if batch and total + size > _AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def number(value: float) -> float | str:
    return value if math.isfinite(value) else "Infinity"


def difference_document(a: Tensor, b: Tensor, difference: Difference) -> Document:
    """Errors are relative to `a`. With another dtype or shape there are none, and `other_spec` is `b`'s."""
    document = {"same": difference.same, **a.spec.document()}
    if a.spec != b.spec:
        return {**document, "other_spec": b.spec.document()}
    figures = {key: number(getattr(difference, key)) for key in ("max_abs", "max_rel", "tolerance")}
    index = None if difference.index is None else list(difference.index)
    return {**document, "count": difference.count, "size": a.array.size, **figures, "index": index}


def _changed(name: str, other: str, a: Tensor | None, b: Tensor | None) -> Iterator[Document]:
    names = {"name": name, **({"other_name": other} if other != name else {})}
    if a is None or b is None:
        if present := a or b:
            yield {"change": "added" if a is None else "removed", **names, **present.spec.document()}
    elif a.dtype.kind != "opaque" and not (difference := compare(b, a, 0, 0)).same:
        yield {"change": "changed", **names, **difference_document(a, b, difference)}


def _variables(model: Model) -> dict[str, Spec]:
    checkpoint = model.checkpoint
    if checkpoint is not None and model.source.format == "checkpoint":
        return {name: checkpoint.entries[key].spec for name, key in checkpoint.names.items()}
    # A string that is not saved is the path of an asset.
    specs = {name: variable.spec for name, variable in state.variables(model).items()}
    saved = state.checkpoint_keys(model) if any(spec.dtype == dtypes.STRING for spec in specs.values()) else {}
    return {name: spec for name, spec in specs.items() if spec.dtype != dtypes.STRING or name in saved}


def compare_weights(
    a: Model, b: Model, structure: Structure, read_a: Reader, read_b: Reader
) -> tuple[list[Document], int]:
    """The changes, and how many variables were compared."""
    ours, theirs = _variables(a), _variables(b)
    pairs = {name: other for name, other in structure.variables.items() if name in ours and other in theirs}
    taken = set(pairs.values())
    pairs.update({name: name for name in ours if name in theirs and name not in pairs and name not in taken})
    changes: list[Document] = []
    compared = 0
    for batch in batches((name, element_count(ours[name])) for name in pairs):
        first, second = read_a(batch), read_b([pairs[name] for name in batch])
        compared += sum(name in first and pairs[name] in second for name in batch)
        changes += [
            each for name in batch for each in _changed(name, pairs[name], first.get(name), second.get(pairs[name]))
        ]
    # What no signature reaches, such as an optimiser's slots, is no part of the model unless it is all there is.
    everything = "checkpoint" in (a.source.format, b.source.format)
    listed = {(each["change"], each["name"]) for each in structure.nodes}
    constants = structure.constants.values()
    for change, specs, paired in (
        ("removed", ours, {*pairs, *(each.name for each in constants)}),
        ("added", theirs, {*pairs.values(), *(each.other for each in constants)}),
    ):
        lone = [name for name in specs if name not in paired and (everything or (change, name) in listed)]
        changes += [{"change": change, "name": name, **specs[name].document()} for name in lone]
    for group in batches((each, (each.a or each.b or protos.TensorProto()).ByteSize()) for each in constants):
        first = read_a(names) if (names := [each.name for each in group if each.a is None]) else {}
        second = read_b(names) if (names := [each.other for each in group if each.b is None]) else {}
        compared += len(first) + len(second)
        for name, other, x, y in group:
            own = first.get(name) if x is None else from_proto(x, name)
            changes += _changed(name, other, own, second.get(other) if y is None else from_proto(y, other))
    return changes, compared


def compare_assets(a: Model, b: Model) -> list[Document]:
    ours, theirs = (
        {os.path.basename(path): path for path in state.assets(model).values() if os.path.isfile(path)}
        for model in (a, b)
    )
    return [
        {"change": "added" if name not in ours else "removed" if name not in theirs else "changed", "name": name}
        for name in {**ours, **theirs}
        if name not in ours or name not in theirs or not filecmp.cmp(ours[name], theirs[name], shallow=False)
    ]
