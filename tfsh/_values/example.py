"""tf.Example: objects to serialised records, and back for reading."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

from tfsh._errors import InputError, counted, nearest, unknown
from tfsh._graph import protos
from tfsh._graph.dtypes import FLOAT32, INT64, STRING, Spec
from tfsh._values.convert import strings
from tfsh._values.nested import from_nested
from tfsh._values.shapes import concrete
from tfsh._values.tensor import Tensor

_LISTS = {"string": ("bytes_list", STRING), "int": ("int64_list", INT64), "bool": ("int64_list", INT64)}


def examples(value: Any, features: Mapping[str, Spec], spec: Spec, name: str) -> Tensor:
    """One object as a scalar, or as a batch of one where the input has a batch; a list of objects as a batch."""
    records = value if type(value) is list else [value]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{name}: example takes an object, or a list of objects", 'try example({"age": 31})')
    shape = (len(records),) if records is value else (1,) * len(spec.shape or ())
    # Without a parser to ask, a feature has one type in the whole batch: 1 beside 1.5 is a float.
    kinds: dict[str, str] = {}
    for record in records:
        for key, item in record.items():
            if key not in features and item is not None and item != [] and kinds.get(key, "int") in ("int", "bool"):
                kinds[key] = from_nested(item, Spec(), f"feature {key!r}").dtype.kind
    absent = [key for key in features if not any(key in record for record in records)]
    for key in kinds:
        if nearest(key, absent):  # the parser would take its default, and say nothing of the misspelt one
            raise unknown("feature", key, absent)
    return strings([_serialise(record, features, kinds) for record in records], shape)


def _serialise(record: dict[str, Any], features: Mapping[str, Spec], kinds: dict[str, str]) -> bytes:
    message = protos.Example()
    for key, item in record.items():
        if item is None:
            continue
        spec = features.get(key, Spec())
        field, dtype = _LISTS.get(spec.dtype.kind if spec.dtype else kinds.get(key, ""), ("float_list", FLOAT32))
        values = from_nested(item, Spec(dtype), f"feature {key!r}").array.reshape(-1).tolist()
        if spec.shape is not None and None not in spec.shape and len(values) != prod(concrete(spec.shape)):
            wanted = counted(prod(concrete(spec.shape)), "value")
            raise InputError(
                f"feature {key!r} takes {wanted}, but has {len(values):,}", f"the graph reads it as {spec}"
            )
        target = getattr(message.features.feature[key.encode("utf-8", "replace").decode()], field)
        target.SetInParent()
        target.value.extend(values)
    return message.SerializeToString(deterministic=True)


def decode(data: bytes) -> dict[str, Tensor] | None:
    """The features of a serialised tf.Example, or None if `data` is not one."""
    from google.protobuf.message import DecodeError

    with suppress(DecodeError, UnicodeDecodeError):
        message = protos.Example.FromString(data)
        if message.features.feature:
            found = {}
            for key, feature in sorted(message.features.feature.items(), key=lambda pair: pair[0]):
                field = feature.WhichOneof("kind") or "float_list"
                dtype = dict(_LISTS.values()).get(field, FLOAT32)
                found[key] = from_nested(list(getattr(feature, field).value), Spec(dtype), key)
            return found
    return None
