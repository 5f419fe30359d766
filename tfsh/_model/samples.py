"""Feeds to suggest, written as they are typed."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tfsh._graph.attrs import attr, declared_spec
from tfsh._graph.dtypes import INT32, MAX_RANK, Spec
from tfsh._graph.graph import Graph
from tfsh._model.features import example_features
from tfsh._model.names import Names

_FILE_KINDS = {"DecodeWav": "wav", "DecodeJpeg": "jpg", "DecodePng": "png", "DecodeImage": "jpg", "DecodeGif": "gif"}
_MOST_FEATURES = 6


def sample_feeds(names: Names, specs: Mapping[str, Spec]) -> list[str]:
    return [f"{name}={_sample(names, name, spec)}" for name, spec in specs.items()]


def _sample(names: Names, name: str, spec: Spec) -> str:
    kind = spec.dtype.kind if spec.dtype else "float"
    if kind == "string":
        return _sample_text(names, name, spec)
    if spec.shape is None and (shape := _implied_shape(names.flat, names.tensor(name, "feed").node)):
        return f"{'rand' if kind == 'float' else 'zeros'}({','.join(map(str, shape))})"
    if kind == "float":
        return "rand" if spec.shape else "1"
    return "zeros" if spec.shape else "false" if kind == "bool" else "1"


def _implied_shape(graph: Graph, name: str) -> list[int] | None:
    """For an input with no declared shape, one that suits the weights or the Reshape that it meets first."""
    for user in graph.consumers.get(name, ()):
        inputs = graph.inputs(user)
        if (
            len(inputs) < 2
            or inputs[0].node != name
            or (other := graph.nodes.get(graph.origin(inputs[1]).node)) is None
        ):
            continue
        shape = declared_spec(other).shape or ()
        if "MatMul" in graph.ops[user] and len(shape) == 2:
            return [1, shape[any(attr(graph.nodes[user], key).b for key in ("transpose_b", "adj_y"))] or 1]
        if graph.ops[user] == "Conv2D" and len(shape) == 4:
            return [1, 224, 224, shape[2] or 3]
        tensor = attr(other, "value").tensor
        if graph.ops[user] == "Reshape" and tensor.dtype == INT32.enum and len(tensor.tensor_content) % 4 == 0:
            return [max(size, 1) for size in memoryview(tensor.tensor_content).cast("i")[:MAX_RANK]]
    return None


def _sample_text(names: Names, name: str, spec: Spec) -> str:
    graph = names.flat
    below = sorted(each for each in graph.downstream([names.tensor(name, "feed").node]) if each in graph.nodes)
    if features := example_features(graph, below):
        dense = {key: each for key, each in features.items() if each.shape is not None}
        items = [f'"{key}":{_sample_feature(each)}' for key, each in dense.items()]
        record = f"{{{','.join(items if len(items) <= _MOST_FEATURES else [])}}}"
        batched = spec.shape is None and any(graph.ops[each] == "ParseExample" for each in below)
        return f"example([{record}])" if batched else f"example({record})"
    for each in below:
        if graph.ops[each] in _FILE_KINDS:
            return f"bytes(@FILE.{_FILE_KINDS[graph.ops[each]]})"
    return "zeros" if spec.shape else "text"


def _sample_feature(spec: Spec) -> str:
    value = '"a"' if spec.dtype and spec.dtype.kind == "string" else "1"
    count = min(math.prod(size or 1 for size in spec.shape or ()), 16)
    return value if count == 1 else f"[{','.join([value] * count)}]"
