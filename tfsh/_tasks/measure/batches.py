"""The same feeds at another batch size."""

from __future__ import annotations

import numpy as np

from tfsh._errors import InputError, listed
from tfsh._tasks.request import Prepared
from tfsh._values.limits import check_size
from tfsh._values.tensor import Tensor


def with_rows(prepared: Prepared, rows: int) -> Prepared:
    """Each feed whose first axis is free gets that many rows, by repeating its own or leaving some out."""
    specs, feeds = prepared.plan.feed_specs, dict(prepared.feeds)
    free = [name for name, tensor in feeds.items() if tensor.shape and (specs[name].shape or (None,))[0] is None]
    if not free and not any(tensor.shape[:1] == (rows,) for tensor in feeds.values()):
        described = listed(f"{name} {tensor.spec}" for name, tensor in feeds.items()) or "none"
        raise InputError(
            f"no input takes a batch of {rows:,}", f"the first axis of one must be free; inputs: {described}"
        )
    for name in free:
        tensor = feeds[name]
        if not tensor.shape[0]:
            raise InputError(f"{name} has no row to repeat")
        check_size((rows, *tensor.shape[1:]), tensor.dtype.size or 8, name)
        feeds[name] = Tensor(tensor.dtype, tensor.array[np.arange(rows) % tensor.shape[0]])
    return prepared._replace(feeds=feeds)
