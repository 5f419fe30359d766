"""Attributes of nodes as JSON-ready data, and as text."""

from __future__ import annotations

import struct
from typing import Any

from tfsh._graph import dtypes, protos
from tfsh._graph.dtypes import Spec
from tfsh._text import json_string

_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


def attr_document(value: protos.AttrValue) -> Any:
    """An attribute as JSON-ready data. A tensor is described by dtype and shape."""
    kind = value.WhichOneof("value")
    if kind == "list":
        return [_item_document(field, item) for field in _LIST_FIELDS for item in getattr(value.list, field)]
    return None if kind is None else _item_document(kind, getattr(value, kind))


def attr_text(value: Any) -> str:
    """What `attr_document` gave, on one line."""
    if isinstance(value, list):
        return f"[{', '.join(map(attr_text, value))}]"
    if not isinstance(value, dict):
        return str(value).lower() if isinstance(value, bool) else str(value) or '""'
    if "function" in value:
        attrs = ", ".join(f"{key}={attr_text(each)}" for key, each in value["attrs"].items())
        return str(value["function"]) + (f"[{attrs}]" if attrs else "")
    if "placeholder" in value:
        return f"${value['placeholder']}"
    if "b64" in value:
        return f"base64:{value['b64']}"
    return f"{value.get('dtype', '')}{dtypes.shape_text(value['shape'])}"


def _item_document(kind: str, item: Any) -> Any:
    if kind == "s":
        return json_string(item)
    if kind == "f":
        return _float_document(item)
    if kind == "type":
        return dtypes.from_enum(item).name + ("_ref" if dtypes.is_ref(item) else "")
    if kind == "shape":
        return {"shape": Spec(None, dtypes.shape_of(item)).document()["shape"]}
    if kind == "tensor":
        return Spec(dtypes.from_enum(item.dtype), dtypes.shape_of(item.tensor_shape)).document()
    if kind == "func":
        return {"function": item.name, "attrs": {key: attr_document(item.attr[key]) for key in sorted(item.attr)}}
    return {"placeholder": item} if kind == "placeholder" else item


def _float_document(number: float) -> float | str:
    if number - number != 0:
        return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"
    short = float(f"{number:.7g}")
    return short if abs(short) < 3.4e38 and struct.pack("f", short) == struct.pack("f", number) else number
