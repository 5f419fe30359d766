"""Values for programs to read: the JSON TENSOR, and --raw."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfsh._graph.dtypes import DType
from tfsh._text import json_string
from tfsh._values.blocks import BLOCK, blocks, native
from tfsh._values.convert import refuse_opaque
from tfsh._values.tensor import Array, Tensor


def tensor_document(tensor: Tensor) -> dict[str, Any]:
    values = None if tensor.dtype.kind == "opaque" else json_values(tensor.array, tensor.dtype)
    return {"dtype": tensor.dtype.name, "shape": list(tensor.shape), "values": values}


def json_values(array: Array, dtype: DType) -> Any:
    """Nested lists that `json.dumps` accepts."""
    if dtype.kind == "string":
        return np.fromiter(map(json_string, array.flat), object).reshape(array.shape).tolist()
    if dtype.kind == "complex":
        parts = (_json_floats(part).reshape(-1).tolist() for part in (array.real, array.imag))
        return np.fromiter(map(list, zip(*parts, strict=True)), object).reshape(array.shape).tolist()
    return (_json_floats(array) if dtype.kind == "float" else native(array)).tolist()


def _json_floats(array: Array) -> Array:
    values = shortest(array)
    if np.isfinite(values).all():
        return values
    spelled = values.astype(object)
    for word, found in (("NaN", np.isnan(values)), ("Infinity", values == np.inf), ("-Infinity", values == -np.inf)):
        spelled[found] = word
    return spelled


def shortest(array: Array) -> Array:
    """The float64s with the fewest digits that read back as `array`: 0.1 and not 0.10000000149011612."""
    if array.dtype == np.float64:
        return array
    with np.errstate(all="ignore"):
        parts = [_shortest(block) for block in blocks(array)]
    return np.concatenate(parts).reshape(array.shape) if parts else np.zeros(array.shape)


def _shortest(block: Array) -> Array:
    exact: Array = block.astype(np.float64)
    result = exact.copy()
    waiting = np.flatnonzero(np.isfinite(exact) & (exact != 0))
    exponents = np.floor(np.log10(np.abs(exact[waiting])))
    for digits in range(9):
        values, places = exact[waiting], digits - exponents
        power = 10.0 ** np.abs(places)
        rounded = np.where(places >= 0, np.rint(values * power) / power, np.rint(values / power) * power)
        good = (rounded.astype(block.dtype) == block[waiting]) & (np.abs(rounded - values) <= np.abs(values) / 8)
        # Past 1e22 a power of ten is itself rounded, so only text gives the float64 that prints short.
        for at in np.flatnonzero(good & (np.abs(places) > 22)).tolist():
            rounded[at] = float(f"{rounded[at]:.{digits + 1}g}")
        good &= rounded.astype(block.dtype) == block[waiting]
        result[waiting[good]] = rounded[good]
        waiting, exponents = waiting[~good], exponents[~good]
    return result


def literals(flat: Array, dtype: DType) -> list[str]:
    """Each element as the literal that reads back as it."""
    if dtype.kind == "string":
        return [_string_literal(item) for item in flat]
    if dtype.kind == "bool":
        return ["true" if item else "false" for item in flat.tolist()]
    if dtype.kind == "complex":
        pairs = zip(shortest(flat.real).tolist(), shortest(flat.imag).tolist(), strict=True)
        return [f"{real}{imaginary:+}j" for real, imaginary in pairs]
    return list(map(repr, (shortest(flat) if dtype.kind == "float" else native(flat)).tolist()))


def _string_literal(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return 'b"' + data.decode("latin-1").encode("unicode_escape").decode().replace('"', '\\"') + '"'
    return json.dumps(text, ensure_ascii=not text.isprintable()).replace("\x7f", "\\u007f")


def raw_lines(tensor: Tensor) -> Iterator[bytes]:
    """The lines of --raw, without their line ends: one, with the values alone."""
    refuse_opaque(tensor.dtype, "the result")
    array = tensor.array
    if not array.shape and tensor.dtype.kind == "string":
        yield array.item()
    elif 0 in array.shape[:-1]:  # brackets cannot spell this shape
        yield f"zeros({','.join(map(str, array.shape))})".encode()
    else:
        items = [item for block in blocks(array) for item in literals(block, tensor.dtype)]
        for axis in reversed(range(array.ndim)):
            size = array.shape[axis]
            items = [f"[{','.join(items[at * size : (at + 1) * size])}]" for at in range(math.prod(array.shape[:axis]))]
        yield items[0].encode()


def json_pieces(tensor: Tensor) -> Iterator[str]:
    """The text of `tensor_document`, a block of values at a time."""
    yield f'{{"dtype": "{tensor.dtype}", "shape": {list(tensor.shape)}, "values": '
    yield from _value_pieces(tensor.array, tensor.dtype)
    yield "}"


def _value_pieces(array: Array, dtype: DType) -> Iterator[str]:
    if array.size <= BLOCK:
        yield json.dumps(json_values(array, dtype))
        return
    step = BLOCK // (array.size // len(array))
    for start in range(0, len(array), step or 1):
        yield ", " if start else "["
        if step:
            yield json.dumps(json_values(array[start : start + step], dtype))[1:-1]
        else:
            yield from _value_pieces(array[start], dtype)
    yield "]"
