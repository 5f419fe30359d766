"""What a breakpoint asks about a tensor."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tfsh._native import arrays as arrays

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def holds(condition: tuple[str, str, float], tensor: Any) -> bool:
    """One on `value` holds if it does for any element. The other measures leave out NaNs."""
    measure, comparison, number = condition
    array = arrays.to_array(tensor).ravel()
    with np.errstate(all="ignore"):
        if measure != "mean" and "float" in array.dtype.name:  # so that 0.1 means what it would in the tensor
            rounded = float(np.array(number, np.float64).astype(array.dtype))
            number = rounded if np.isfinite(rounded) else number
        return any(_COMPARISONS[comparison](each, number) for each in _measured(measure, array))


def _measured(measure: str, array: Any) -> list[float]:
    """As Python's numbers, which compare exactly whatever their size."""
    if measure == "value":
        return list(array.tolist())
    array = array[~np.isnan(array)]
    if not array.size:
        return []
    if measure == "mean":
        return [array.astype(np.float64).mean().item()]
    return [(array.min() if measure == "min" else array.max()).item()]


def is_unsound(tensor: Any, nan_only: bool) -> bool:
    """Whether it holds a NaN, or an infinity unless `nan_only`."""
    array = arrays.to_array(tensor)
    return bool(np.isnan(array).any()) if nan_only else not np.isfinite(array).all()
