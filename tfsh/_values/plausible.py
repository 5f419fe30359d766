"""A made-up feed that suits what the graph does with it first: parse it, decode it, or multiply it by weights."""

from __future__ import annotations

import io
import json
import math
import re

import numpy as np

from tfsh._graph.dtypes import STRING, Spec
from tfsh._model.features import example_features
from tfsh._model.names import Names
from tfsh._model.samples import sample_feeds
from tfsh._values.generate import generate
from tfsh._values.limits import check_size
from tfsh._values.parse import Scope, parse_value
from tfsh._values.shapes import concrete
from tfsh._values.tensor import Tensor

_SIDE = 224
_SAMPLE_RATE = 16_000


def plausible(names: Names, name: str, spec: Spec, seed: int | None) -> Tensor:
    """It follows the sample that an error would suggest, and is otherwise `generate`'s."""
    sample = sample_feeds(names, {name: spec})[0].removeprefix(f"{name}=")
    part = name.rpartition(".")[2] if names.keyed(name, "feed") else ""
    if spec.dtype and spec.dtype.kind == "int" and part in ("indices", "dense_shape"):  # one value, at the origin
        return parse_value("zeros" if part == "indices" else "ones", spec, Scope(), name)
    if sample.startswith("example("):
        shape = (1,) if sample.startswith("example([") else concrete(spec.shape)
        return _strings(shape, _example(names, name), name)
    if found := re.fullmatch(r"bytes\(@FILE\.(\w+)\)", sample):
        return _strings(concrete(spec.shape), _sound() if found[1] == "wav" else _picture(found[1]), name)
    if spec.shape is None and (found := re.fullmatch(r"\w+\(([\d,]+)\)", sample)):
        spec = spec._replace(shape=tuple(map(int, found[1].split(","))))
    return generate(spec, name, seed)


def _strings(shape: tuple[int, ...], value: bytes, name: str) -> Tensor:
    check_size(shape, len(value) or 1, name)
    return Tensor(STRING, np.full(shape, np.array(value, object)))


def _example(names: Names, name: str) -> bytes:
    """A tf.Example with every feature that is parsed from `name`."""
    graph = names.flat
    below = [each for each in graph.downstream([names.tensor(name, "feed").node]) if each in graph.nodes]
    features, record = example_features(graph, sorted(below)), {}
    for key, spec in features.items():
        shape = concrete(spec.shape)
        check_size(shape, 64, f"the feature {key}")
        record[key] = ["a" if spec.dtype == STRING else 1] * math.prod(shape)
    text = f"example({json.dumps(record)})"
    data: bytes = parse_value(text, Spec(STRING, ()), Scope(features=lambda: features), name).array.item()
    return data


def _sound() -> bytes:
    """A second of a tone."""
    import wave

    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, _SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes((np.sin(np.arange(_SAMPLE_RATE) / 6) * 8000).astype(np.int16).tobytes())
    return file.getvalue()


def _picture(extension: str) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    image = Image.radial_gradient("L").resize((_SIDE, _SIDE)).convert("RGB")
    image.save(file, "jpeg" if extension == "jpg" else extension)
    return file.getvalue()
