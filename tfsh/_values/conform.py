"""Turn Python values and stored tensors into tensors with the dtype and shape that an input declares."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfsh._errors import InputError
from tfsh._graph.dtypes import ALL, MAX_RANK, TensorSpec
from tfsh._values.convert import convert, from_array
from tfsh._values.nested_lists import from_nested
from tfsh._values.shapes import shape_error
from tfsh._values.tensor import Tensor

_ANY_SPEC = TensorSpec()
_FROM_NUMPY_DTYPE = {np.dtype(dtype.name): dtype for dtype in ALL if dtype.size and dtype.name in np.sctypeDict}


def from_python(value: object, spec: TensorSpec = _ANY_SPEC, name: str = "value") -> Tensor:
    """Convert an array, a scalar, nested lists, a Tensor or a DLPack exporter to a tensor that matches `spec`.

    An array that already has the right dtype is not copied.
    """
    if type(value) is np.ndarray:
        dtype = _FROM_NUMPY_DTYPE.get(value.dtype)
        if dtype is not None and (spec.dtype is dtype or spec.dtype is None) and value.ndim <= MAX_RANK:
            # Spec.admits, unrolled: this runs for every feed of every call of the Python API.
            shape, declared = value.shape, spec.shape
            if declared is None or declared == shape:
                return Tensor(dtype, value)
            if len(declared) == len(shape):
                for axis, size in enumerate(declared):
                    if size is not None and size != shape[axis]:
                        break
                else:
                    return Tensor(dtype, value)
    return conform(_to_tensor(value, spec, name), spec, name)


def conform(tensor: Tensor, spec: TensorSpec, name: str = "value") -> Tensor:
    """Convert `tensor` to the dtype of `spec`. Raise InputError if its shape or its values do not fit."""
    if not spec.accepts_shape(tensor.shape):
        raise shape_error(tensor.shape, spec, name)
    return convert(tensor, spec.dtype or tensor.dtype, name)


def _to_tensor(value: Any, spec: TensorSpec, name: str) -> Tensor:
    """Wrap or convert any supported Python value, without checking its shape."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked elements, which a tensor cannot hold", "fill them with .filled()")
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        try:
            value = np.from_dlpack(value)
        except Exception as error:  # each exporter has its own way to refuse a device or a dtype
            if not hasattr(value, "__array__"):
                raise InputError(f"{name} cannot be read through DLPack: {error}", "pass a numpy array") from None
    if not hasattr(value, "__array__") or isinstance(value, str | bytes):
        return from_nested(value, spec, name)
    try:
        array = np.asarray(value)
    except Exception as error:
        raise InputError(f"{name} cannot be read as an array: {error}", "pass a numpy array") from None
    if array.dtype.kind != "O":
        return from_array(array, name)
    tensor = from_nested(array.tolist(), TensorSpec(spec.dtype), name)
    return tensor if array.size else tensor.reshaped(array.shape)
