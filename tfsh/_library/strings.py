"""Strings laid out as the C API holds them, so that the worker need not make a call for each."""

from __future__ import annotations

import struct

import numpy as np

from tfsh._values.tensor import Array

# A TF_TString has 24 bytes. One of up to 22 holds them itself, after a byte with its size and two zero bits.
_CELL, _MOST_SMALL = 24, 22
_STEP = 4096


def pack_strings(array: Array) -> tuple[bytes, list[int], list[bytes]]:
    """The TF_TStrings of a little-endian machine, and the places and values of the long ones, which are left empty."""
    flat = array.ravel()
    packed = bytearray()
    for start in range(0, len(flat), _STEP):
        items = flat[start : start + _STEP].tolist()
        packed += struct.pack(f"{_CELL}p" * len(items), *items)  # a byte with the size, then as much as fits
    cells = np.frombuffer(packed, np.uint8).reshape(-1, _CELL)
    places = np.flatnonzero(cells[:, 0] > _MOST_SMALL)
    cells[:, 0] <<= 2
    cells[places] = 0
    return bytes(packed), places.tolist(), flat[places].tolist()
