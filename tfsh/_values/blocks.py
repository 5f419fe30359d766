"""Large arrays a cache-sized piece at a time, so that no work on one needs a second copy of it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfsh._values.tensor import Array

BLOCK = 1 << 16


def blocks(array: Array) -> Iterator[Array]:
    """Flat pieces of `array` in row-major order. Arrays of one shape are cut at the same places."""
    if array.size <= BLOCK:
        if array.size:
            yield array.reshape(-1)
    elif step := BLOCK // (array.size // len(array)):
        for start in range(0, len(array), step):
            yield array[start : start + step].reshape(-1)
    else:
        for part in array:
            yield from blocks(part)


def native(array: Array) -> Array:
    """`array` in a dtype that numpy computes with: ml_dtypes' types widen, which loses nothing."""
    if array.dtype.isbuiltin != 2:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def position(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(at) for at in np.unravel_index(flat, shape)) if shape else ()


def index_text(index: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, index))}]"
