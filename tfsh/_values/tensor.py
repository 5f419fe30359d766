"""The Tensor class: a numpy array together with its TensorFlow dtype."""

from __future__ import annotations

import mmap
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfsh._errors import InputError
from tfsh._graph.dtypes import DType, TensorSpec

Array = NDArray[Any]


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """Return the numpy dtype that stores the elements of a TensorFlow dtype."""
    try:
        return np.dtype(dtype.storage)
    except TypeError:
        import ml_dtypes  # slow to import, so it waits until one of its types is needed

        if not hasattr(ml_dtypes, dtype.storage):
            raise InputError(f"{dtype} needs a newer ml_dtypes", "pip install --upgrade ml_dtypes") from None
        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.storage))
        return found


class Tensor:
    """A numpy array together with its TensorFlow dtype.

    The array's own dtype is `numpy_dtype(dtype)`. Strings are bytes objects, and each element of a resource or variant
    tensor is None. Nothing may write to the array, which can be read-only or a view of a memory-mapped file.
    """

    __slots__ = ("array", "dtype")

    def __init__(self, dtype: DType, array: Array) -> None:
        self.dtype = dtype
        self.array = array

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self.array.shape

    @property
    def spec(self) -> TensorSpec:
        """The dtype and shape, without the values."""
        return TensorSpec(self.dtype, self.shape)

    def rows(self, index: slice | Array) -> Tensor:
        """Return the entries along the first axis that `index` picks."""
        return Tensor(self.dtype, self.array[index])

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        """Return the same elements in another shape."""
        return Tensor(self.dtype, self.array.reshape(shape))

    def detached(self) -> Tensor:
        """Return a tensor that is safe to keep, by copying the array if it is a view of a memory-mapped file.

        Reading such a view after the file has been truncated kills the process.
        """
        return Tensor(self.dtype, np.array(self.array)) if self.mapping is not None else self

    @property
    def mapping(self) -> mmap.mmap | None:
        """The memory-mapped file that the array is a view of, or None."""
        owner: object = self.array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None

    def __repr__(self) -> str:
        return f"<Tensor {self.spec}>"
