"""Strings laid out as the C API holds them, so that the worker need not make a call for each."""

from __future__ import annotations

import numpy as np

from tfsh._values.tensor import Array

# A TF_TString of up to 22 bytes holds them itself, after a byte with its size and two zero bits for its kind.
_SMALL = np.dtype([("size", "u1"), ("text", "S23")])
_MOST_SMALL = 22


def pack_strings(array: Array) -> tuple[bytes, list[int], list[bytes]]:
    """The TF_TStrings of a little-endian machine, and the places and values of the long ones, which are left empty."""
    flat = array.ravel()
    sizes = np.fromiter(map(len, flat.tolist()), np.int64, len(flat))
    cells = np.empty(len(flat), _SMALL)
    cells["size"] = sizes << 2
    cells["text"] = flat
    places = np.flatnonzero(sizes > _MOST_SMALL)
    cells[places] = (0, b"")
    return cells.tobytes(), places.tolist(), flat[places].tolist()
