"""A value: a numpy array that remembers its TensorFlow dtype."""

from __future__ import annotations

import mmap
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfsh._errors import InputError
from tfsh._graph.dtypes import DType, Spec

Array = NDArray[Any]


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    try:
        return np.dtype(dtype.storage)
    except TypeError:
        import ml_dtypes  # a second to import, so only on meeting one of its types

        if not hasattr(ml_dtypes, dtype.storage):
            raise InputError(f"{dtype} needs a newer ml_dtypes", "pip install --upgrade ml_dtypes") from None
        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.storage))
        return found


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

    def detached(self) -> Tensor:
        """Safe to keep: reading a view of a file that has since been cut short kills the process."""
        return Tensor(self.dtype, np.array(self.array)) if self.mapping is not None else self

    @property
    def mapping(self) -> mmap.mmap | None:
        """The mapped file that the array is a view of."""
        owner: object = self.array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None

    def __repr__(self) -> str:
        return f"<Tensor {self.spec}>"
