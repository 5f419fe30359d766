"""Feeds to suggest, written as they are typed."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tfsh._model.dtypes import Spec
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
    if kind == "float":
        return "rand" if spec.shape else "1"
    return "zeros" if spec.shape else "false" if kind == "bool" else "1"


def _sample_text(names: Names, name: str, spec: Spec) -> str:
    graph = names.flat
    below = sorted(each for each in graph.downstream([names.tensor(name, "feed").node]) if each in graph.nodes)
    if features := example_features(graph, below):
        dense = {key: each for key, each in features.items() if each.shape is not None}
        items = [f'"{key}":{_sample_feature(each)}' for key, each in dense.items()]
        return f"example({{{','.join(items if len(items) <= _MOST_FEATURES else [])}}})"
    for each in below:
        if graph.ops[each] in _FILE_KINDS:
            return f"bytes(@FILE.{_FILE_KINDS[graph.ops[each]]})"
    return "zeros" if spec.shape else "text"


def _sample_feature(spec: Spec) -> str:
    value = '"a"' if spec.dtype and spec.dtype.kind == "string" else "1"
    count = min(math.prod(size or 1 for size in spec.shape or ()), 16)
    return value if count == 1 else f"[{','.join([value] * count)}]"
