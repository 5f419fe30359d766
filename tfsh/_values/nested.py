"""Nested lists of Python values, as a literal, a JSON file or a caller gives them, to a tensor."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from tfsh._errors import InputError, counted, listed
from tfsh._graph import dtypes
from tfsh._graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, STRING, DType, Spec, shape_text
from tfsh._values.blocks import index_text, native, position
from tfsh._values.convert import convert, encode, from_array, refusal, refuse_opaque, strings
from tfsh._values.limits import MAX_MIXED_ELEMENTS, check_rank, check_size, too_large
from tfsh._values.scalars import number
from tfsh._values.shapes import concrete
from tfsh._values.tensor import Array, Tensor, numpy_dtype

_COMPLEX128, _UINT64 = dtypes.BY_NAME["complex128"], dtypes.BY_NAME["uint64"]
_NUMBERS = {bool, int, float, complex}
_PLAIN = {*_NUMBERS, str, bytes, list, tuple, dict}
_NON_FINITE = {"NaN", "Infinity", "-Infinity"}


def is_document(value: object) -> bool:
    """Whether `value` is a JSON TENSOR."""
    return isinstance(value, dict) and "values" in value and isinstance(value.get("dtype"), str)


def is_base64(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def is_object(value: object) -> bool:
    """Whether `value` is a dict that names things, and does not spell a tensor or a string."""
    return isinstance(value, dict) and not is_document(value) and not is_base64(value)


def from_nested(value: Any, spec: Spec, name: str, *, json: bool = False) -> Tensor:
    """`value` as `spec.dtype`. The shape in `spec` only settles what the lists leave open; it is not checked.

    With `json`, a number may be quoted, and pairs are complex numbers unless the shape says otherwise.
    """
    refuse_opaque(spec.dtype, name)
    if is_document(value):
        value = _from_document(value, name)
    if isinstance(value, Tensor):
        return convert(value, spec.dtype or value.dtype, name)
    if isinstance(value, list | tuple) and value and all(isinstance(item, Tensor | np.ndarray) for item in value):
        stacked = _stack(value, spec.dtype, name)
        if stacked is not None:
            return stacked
    leaves, shape = _flatten(value, name)
    if not leaves and spec.shape is not None and len(spec.shape) > len(shape):
        shape += concrete(spec.shape[len(shape) :])  # [] cannot say what it has none of
        check_size(shape, 8, name)
    tensor = from_leaves(leaves, shape, spec.dtype, name, quoted=json)
    pairs = tensor.dtype.kind == "complex" and shape[-1:] == (2,) and complex not in set(map(type, leaves))
    if pairs and spec.admits(shape[:-1]) and (json or not spec.admits(shape)):
        return Tensor(tensor.dtype, np.ascontiguousarray(tensor.array.real).view(tensor.array.dtype)[..., 0])
    return tensor


def _from_document(document: dict[str, Any], name: str) -> Tensor:
    dtype = dtypes.from_name(document["dtype"])
    shape = document.get("shape")
    if shape is None:
        return from_nested(_values(document, name), Spec(dtype), name, json=True)
    shape = [number(size) if isinstance(size, str) else size for size in shape] if isinstance(shape, list) else [None]
    if not all(type(size) in (int, float) and size % 1 == 0 for size in shape):
        raise InputError(f'{name}: "shape" must be a list of whole numbers')
    shape = tuple(map(int, shape))
    check_size(shape, dtype.size or 8, name)
    tensor = from_nested(_values(document, name), Spec(dtype, shape), name, json=True)
    if tensor.shape == shape:
        return tensor
    if tensor.array.ndim == 1 and tensor.array.size == prod(shape):
        return Tensor(dtype, tensor.array.reshape(shape))
    raise InputError(f'{name}: "shape" is {shape_text(shape)}, but "values" has shape {shape_text(tensor.shape)}')


def _values(document: dict[str, Any], name: str) -> Any:
    if is_document(document["values"]):
        raise InputError(f'{name}: "values" holds another tensor, not values')
    return document["values"]


def _stack(items: Sequence[Tensor | Array], dtype: DType | None, name: str) -> Tensor | None:
    """Like arrays as one, without taking them apart."""
    if any(isinstance(item, np.ndarray) and item.dtype.hasobject for item in items):
        return None
    parts = [item if isinstance(item, Tensor) else from_array(item, name) for item in items]
    for at, part in enumerate(parts):
        if part.shape != parts[0].shape:
            first, other = shape_text(parts[0].shape), shape_text(part.shape)
            raise InputError(
                f"{name} is ragged: [0] has shape {first}, but [{at}] has {other}",
                "the items of a batch all have one shape; for pictures, add --resize",
            )
    if len({dtype or part.dtype for part in parts}) > 1:
        return None
    dtype = dtype or parts[0].dtype
    check_size((len(parts), *parts[0].shape), dtype.size or 8, name)
    arrays = [convert(part, dtype, name).array for part in parts]
    return Tensor(dtype, np.stack(arrays) if len(arrays) > 1 else arrays[0][np.newaxis])


def _flatten(value: Any, name: str) -> tuple[list[Any], tuple[int, ...]]:
    level: list[Any] = [value]
    shape: tuple[int, ...] = ()
    while True:
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            if sum(prod(item.shape) for item in level if isinstance(item, Tensor | np.ndarray)) > MAX_MIXED_ELEMENTS:
                raise too_large(f"{name} mixes large arrays with other items", "list only arrays of one dtype")
            level = [_plain(item, name) for item in level]
            kinds = set(map(type, level))
        if not kinds & {list, tuple}:
            return level, shape
        if not kinds <= {list, tuple} or len(set(map(len, level))) > 1:
            raise _ragged(level, shape, name)
        shape += (len(level[0]),)
        check_rank(len(shape), name)
        check_size(shape, 8, name)
        level = list(chain.from_iterable(level))


def _plain(item: Any, name: str) -> Any:
    if isinstance(item, Tensor):
        refuse_opaque(item.dtype, name)
        item = item.array
    if isinstance(item, np.ndarray | np.generic):
        return native(np.asarray(item)).tolist()
    if isinstance(item, range | list | tuple):
        check_size((len(item),), 8, name)
        return list(item)
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    return next((kind(item) for kind in (int, float) if isinstance(item, kind) and type(item) is not bool), item)


def _ragged(level: list[Any], shape: tuple[int, ...], name: str) -> InputError:
    sizes = [f"has {counted(len(item), 'item')}" if isinstance(item, list | tuple) else "is no list" for item in level]
    odd = next(at for at, size in enumerate(sizes) if size != sizes[0])
    first, other = (index_text(position(at, shape)) for at in (0, odd))
    return InputError(
        f"{name} is ragged: {first} {sizes[0]}, but {other} {sizes[odd]}", "the rows of a tensor all have one length"
    )


def from_leaves(
    leaves: list[Any], shape: tuple[int, ...], dtype: DType | None, name: str, *, quoted: bool = False
) -> Tensor:
    """Single values, in row-major order. With no `dtype` they choose their own, as in TensorFlow."""
    kinds = set(map(type, leaves))
    if dtype is None and not kinds <= _NUMBERS:
        texts = [leaf for leaf in leaves if type(leaf) not in _NUMBERS]
        mixed = len(texts) < len(leaves) and all(isinstance(leaf, str) and leaf in _NON_FINITE for leaf in texts)
        dtype = None if mixed else STRING
    if dtype == STRING:
        return strings([_bytes(leaf, at, shape, name) for at, leaf in enumerate(leaves)], shape)
    if not kinds <= _NUMBERS:
        leaves = [_number(leaf, at, shape, dtype or FLOAT32, name, quoted) for at, leaf in enumerate(leaves)]
        kinds = set(map(type, leaves))
    if dtype is not None:
        return _numbers(leaves, kinds, shape, dtype, name)
    if complex in kinds or kinds == {bool}:
        choices = [_COMPLEX128 if complex in kinds else BOOL]
    else:
        choices = [INT32, INT64, _UINT64] if kinds and float not in kinds else [FLOAT32, FLOAT64]
    for choice in choices:
        with suppress(InputError):
            return _numbers(leaves, kinds, shape, choice, name)
    return _numbers(leaves, kinds, shape, choices[:2][-1], name)


def _numbers(leaves: list[Any], kinds: set[type], shape: tuple[int, ...], dtype: DType, name: str) -> Tensor:
    wide = _COMPLEX128 if complex in kinds else FLOAT64 if float in kinds else INT64
    with suppress(OverflowError):
        array = np.array(leaves, wide.storage).reshape(shape)
        if wide == INT64 or int not in kinds:
            return convert(Tensor(wide, array), dtype, name)
        # Integers among floats are held to the rule for integers, and float64 must not have rounded them already.
        if not (np.abs(array) >= 2**53).any():
            tensor = convert(Tensor(wide, array), dtype, name)
            for at in np.flatnonzero(native(tensor.array) != array).tolist():
                if type(leaves[at]) is int:
                    raise refusal(leaves[at], dtype, name, position(at, shape))
            return tensor
    result = np.empty(len(leaves), numpy_dtype(dtype))
    for at, leaf in enumerate(leaves):
        try:
            result[at] = convert(_exactly(leaf), dtype, name).array
        except (InputError, OverflowError):
            raise refusal(leaf, dtype, name, position(at, shape)) from None
        if type(leaf) is int and native(result[at : at + 1]).item() != leaf:
            raise refusal(leaf, dtype, name, position(at, shape))
    return Tensor(dtype, result.reshape(shape))


def _exactly(leaf: Any) -> Tensor:
    if type(leaf) is int and -(2**63) <= leaf < 2**64:
        dtype = INT64 if leaf < 2**63 else _UINT64
    else:
        dtype = _COMPLEX128 if type(leaf) is complex else FLOAT64
    return Tensor(dtype, np.array(leaf, dtype.storage))


def _number(leaf: Any, at: int, shape: tuple[int, ...], dtype: DType, name: str, quoted: bool) -> Any:
    if type(leaf) in _NUMBERS:
        return leaf
    if isinstance(leaf, str) and (quoted or leaf in _NON_FINITE) and (value := number(leaf.strip())) is not None:
        return value
    raise _misfit(leaf, position(at, shape), f"takes {dtype}", name)


def _bytes(leaf: Any, at: int, shape: tuple[int, ...], name: str) -> bytes:
    if isinstance(leaf, bytes):
        return leaf
    if isinstance(leaf, str):
        return encode(leaf, name)
    if is_base64(leaf):
        try:
            text = "".join(leaf["b64"].split())
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        except (ValueError, AttributeError, TypeError):
            raise InputError(f'{name}: "b64" does not hold base64 text') from None
    raise _misfit(leaf, position(at, shape), "takes strings" if type(leaf) in _NUMBERS else "is a tensor", name)


def _misfit(leaf: Any, index: tuple[int, ...], takes: str, name: str) -> InputError:
    hint = None
    if leaf is None:
        found, hint = "null", 'a tensor has no missing values; a float can be "NaN"'
    elif isinstance(leaf, str | bytes):
        found = f"the text {leaf[:40]!r}"
    elif isinstance(leaf, dict):
        found = f"an object ({listed(str(key)[:40] for key in leaf)})"
        hint = 'write {"b64": ...} for bytes, or example({...}) for a tf.Example'
    elif type(leaf) in _NUMBERS:
        found, hint = "a number", "quote it to make it text"
    else:
        found = f"a Python {type(leaf).__name__}"
    return InputError(f"{name} {takes}, but {index_text(index) if index else 'the value'} is {found}", hint)
