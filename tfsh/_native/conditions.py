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
    """No condition holds for an empty tensor, and none on `value` for a tensor of several elements."""
    measure, comparison, number = condition
    array = arrays.to_array(tensor)
    if not array.size or (measure == "value" and array.size > 1):
        return False
    with np.errstate(all="ignore"):
        if measure == "mean":
            actual = array.astype(np.float64).mean().item()
        else:
            actual = (array.min() if measure == "min" else array.max()).item()
            if "float" in array.dtype.name:  # so that 0.1 means what it would in the tensor
                rounded = float(np.array(number, np.float64).astype(array.dtype))
                number = rounded if np.isfinite(rounded) else number
    return bool(_COMPARISONS[comparison](actual, number))


def is_unsound(tensor: Any, nan_only: bool) -> bool:
    """Whether it holds a NaN, or an infinity unless `nan_only`."""
    array = arrays.to_array(tensor)
    return bool(np.isnan(array).any()) if nan_only else not np.isfinite(array).all()
