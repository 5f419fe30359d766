"""One dtype to another, refusing what would change an integer, drop a fraction or overflow."""

from __future__ import annotations

from collections.abc import Iterable
from operator import methodcaller
from typing import Any

import numpy as np

from tfsh._errors import InputError
from tfsh._graph.dtypes import BY_NAME, STRING, DType
from tfsh._values.blocks import blocks, index_text, native, position
from tfsh._values.limits import check_rank
from tfsh._values.tensor import Array, Tensor, numpy_dtype

_SMALL_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "bool":
        return 0, 1
    return _SMALL_RANGES.get(dtype.name) or (int(np.iinfo(dtype.storage).min), int(np.iinfo(dtype.storage).max))


def refuse_opaque(dtype: DType | None, name: str) -> None:
    if dtype is not None and dtype.kind == "opaque":
        raise InputError(
            f"{name} is a {dtype} tensor, whose content only TensorFlow can read or make",
            "use the tensors that it is made from, or that are read out of it",
        )


def encode(text: str, name: str = "value") -> bytes:
    return _encoded([text], name)[0]


def _encoded(texts: list[str], name: str) -> list[bytes]:
    """UTF-8, with the bytes that the command line could not decode put back."""
    try:
        return list(map(methodcaller("encode", "utf-8", "surrogateescape"), texts))
    except UnicodeEncodeError:
        raise InputError(f"{name} holds half of a Unicode surrogate pair", 'write bytes as b"\\xff"') from None


def strings(items: Iterable[bytes], shape: tuple[int, ...]) -> Tensor:
    return Tensor(STRING, np.fromiter(items, object).reshape(shape))


def from_array(array: Array, name: str) -> Tensor:
    """An array of numbers or fixed-width strings, under its own dtype."""
    check_rank(array.ndim, name)
    if array.dtype.kind in "SUT":
        items = array.reshape(-1).tolist()
        return strings(items if array.dtype.kind == "S" else _encoded(list(map(str, items)), name), array.shape)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    # TensorFlow gives a quantized array one field that is named after its type. `save` does so for every type that
    # numpy lacks.
    fields = array.dtype.names or ()
    dtype = BY_NAME.get(fields[0] if len(fields) == 1 else array.dtype.name)
    if dtype is None or dtype.size != array.dtype.itemsize or (fields and array.dtype[0].kind not in "iu"):
        what = f"records ({', '.join(fields)})" if fields else f"numpy's {array.dtype}"
        raise InputError(f"{name} holds {what[:200]}, which TensorFlow has no dtype for", "convert it with astype()")
    return Tensor(dtype, array.view(numpy_dtype(dtype)) if fields else array)


def convert(tensor: Tensor, dtype: DType, name: str) -> Tensor:
    refuse_opaque(dtype, name)
    refuse_opaque(tensor.dtype, name)
    if tensor.dtype == dtype:
        return tensor
    array, target = tensor.array, numpy_dtype(dtype)
    if array.dtype == target:
        return Tensor(dtype, array)
    if array.size and "string" in (dtype.kind, tensor.dtype.kind):
        hint = "quote text, or feed a file's content with bytes(@FILE)" if dtype.kind == "string" else None
        raise InputError(f"{name} takes {dtype}, but the value is {tensor.dtype}", hint)
    result = np.empty(array.shape, target)
    flat, done = result.reshape(-1), 0
    with np.errstate(all="ignore"):
        for block in map(native, blocks(array)):
            wrong = store(block, flat[done : done + len(block)], dtype)
            if wrong.any():
                at = int(wrong.argmax())
                raise refusal(block[at].item(), dtype, name, position(done + at, array.shape))
            done += len(block)
    return Tensor(dtype, result)


def store(block: Array, out: Array, dtype: DType) -> Array:
    """Write `block` to `out`, and mark the elements that did not survive."""
    if block.dtype.kind == "c" and dtype.kind != "complex":
        wrong: Array = (block.imag != 0) | store(block.real, out, dtype)
    elif dtype.kind in ("int", "bool"):
        low, high = integer_range(dtype)
        if block.dtype.kind == "f":
            block = block.astype(np.float64)
            wrong = (block != np.trunc(block)) | (block < float(low)) | (block >= float(high + 1))
        else:
            block = block.view(np.uint8) if block.dtype.kind == "b" else block
            own = np.iinfo(block.dtype)
            wrong = (block < block.dtype.type(max(low, own.min))) | (block > block.dtype.type(min(high, own.max)))
        out[:] = block.astype(np.int8) if dtype.name in _SMALL_RANGES else block
    else:
        out[:] = block
        back = native(out)
        if block.dtype.kind in "fc":
            wrong = np.isfinite(block) != np.isfinite(back)
            if out.dtype.itemsize == 1:  # these have no infinity, or saturate
                wrong |= (np.isinf(block) != np.isinf(back)) | (np.isfinite(block) & (np.abs(block) > _reach(dtype)))
        else:
            exact = back.real.astype(np.float64)
            beyond = exact >= (2.0**64 if block.dtype.kind == "u" else 2.0**63)
            wrong = beyond | ~np.isfinite(exact) | (exact.astype(block.dtype) != block)
    return wrong


def _reach(dtype: DType) -> float:
    """Half a step past the largest value of a one-byte float."""
    values = np.unique(native(np.arange(256, dtype=np.uint8).view(numpy_dtype(dtype))))
    before, last = values[np.isfinite(values)][-2:].tolist()
    return float(last + (last - before) / 2)


def refusal(value: Any, dtype: DType, name: str, index: tuple[int, ...]) -> InputError:
    """Why `value` cannot become `dtype`."""
    huge = isinstance(value, int) and abs(value) > 10**40
    what = f"{name} takes {dtype}, but {'a huge integer' if huge else value}"
    what += f" at {index_text(index)}" if index else ""
    if isinstance(value, complex):
        if value.imag and dtype.kind != "complex":
            return InputError(f"{what} has an imaginary part")
        value = value.real
    if dtype.kind == "bool":
        return InputError(f"{what} is neither true nor false", "write true, false, 1 or 0")
    if dtype.kind == "int":
        if isinstance(value, float) and np.isfinite(value) and not value.is_integer():
            return InputError(f"{what} has a fraction", "round it first: tfsh never drops a fraction")
        low, high = integer_range(dtype)
        return InputError(f"{what} is out of range", f"{dtype} holds {low:,} to {high:,}")
    if isinstance(value, int) and not huge:
        with np.errstate(all="ignore"):
            rounded = native(np.array([float(value)]).astype(numpy_dtype(dtype)))[0].real
        if np.isfinite(rounded):
            hint = "to accept rounding, write it with a decimal point"
            hint += ", or wrap the value: float64(...)" if abs(value) <= 2**53 else ""
            return InputError(f"{what} would become {int(rounded)}", hint)
    return InputError(f"{what} is out of its range")
