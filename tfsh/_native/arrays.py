"""Between TF_Tensors and the numpy arrays of Python kernels. Both ways copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfsh._native import tensors
from tfsh._native.api import Failure, ffi, lib

STORAGE: dict[int, str] = {}  # the name of the numpy dtype for each DataType, from the parent


class _DTypes(dict[int, Any]):
    def __missing__(self, enum: int) -> Any:
        if enum not in STORAGE:
            raise Failure("UNIMPLEMENTED", "a Python kernel cannot use resource, variant or reference tensors")
        try:
            self[enum] = np.dtype(STORAGE[enum])
        except TypeError:
            import ml_dtypes  # slow to import

            self[enum] = np.dtype(getattr(ml_dtypes, STORAGE[enum]))
        return self[enum]


DTYPES = _DTypes()


def to_array(tensor: Any) -> Any:
    enum = lib.TF_TensorType(tensor)
    array = np.empty(tensors.shape_of(tensor), DTYPES[enum])
    if enum == tensors.STRING:
        array.reshape(-1)[:] = tensors.read_strings(tensor, range(array.size))
    elif array.nbytes:
        ffi.memmove(array.reshape(-1).view(np.uint8), lib.TF_TensorData(tensor), array.nbytes)
    return array


def to_tensor(value: Any, enum: int, label: str) -> Any:
    dtype = DTYPES[enum]
    if enum == tensors.STRING:
        array = np.asarray(value, object)
        items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
        if wrong := [type(item).__name__ for item in items if not isinstance(item, bytes)]:
            raise Failure("INVALID_ARGUMENT", f"{label} is a string tensor, but the kernel gave {wrong[0]}")
        return tensors.make(enum, array.shape, items)
    given = np.asarray(value)
    array = _cast(given, dtype)
    if array is None:
        what = type(value).__name__ if given.dtype == object else f"{given.dtype} values that it cannot hold"
        raise Failure("INVALID_ARGUMENT", f"{label} is {dtype}, but the kernel gave {what}")
    return tensors.make(enum, array.shape, array.tobytes())


def _cast(given: Any, dtype: Any) -> Any:
    """None where a value would change by more than the rounding of a float."""
    if given.dtype == dtype or not given.size:
        return given.astype(dtype, copy=False)
    if given.dtype.kind in "OSUmM" or (given.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    inexact = "float" in dtype.name or dtype.kind == "c"
    return array if inexact or np.array_equal(array, given) else None
