"""A value: a numpy array that remembers its TensorFlow dtype."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfsh._errors import InputError
from tfsh._model.dtypes import DType, Spec

Array = NDArray[Any]


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    try:
        return np.dtype(dtype.storage)
    except TypeError:
        import ml_dtypes  # a second to import, so only on meeting one of its types

        if not hasattr(ml_dtypes, dtype.storage):
            raise InputError(f"{dtype} needs a newer ml_dtypes", "pip install --upgrade ml_dtypes") from None
        return np.dtype(getattr(ml_dtypes, dtype.storage))


class Tensor:
    """`array` has `numpy_dtype(dtype)`: strings are bytes objects, and each element of an opaque tensor is None.

    Nothing writes to the array, which may be read-only or a view of a file.
    """

    __slots__ = ("array", "dtype")

    def __init__(self, dtype: DType, array: Array) -> None:
        self.dtype = dtype
        self.array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.array.shape)

    def __repr__(self) -> str:
        return f"<Tensor {self.spec}>"
