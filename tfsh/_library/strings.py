"""Strings laid out as the C API holds them, so that the worker need not make a call for each."""

from __future__ import annotations

import struct

import numpy as np

from tfsh._channel import CELL
from tfsh._values.tensor import Array

_MOST_SMALL = 22  # a cell holds so many bytes itself, after a byte with their number and two zero bits
_STEP = 4096


def pack_strings(array: Array) -> tuple[bytes, list[int], list[bytes]]:
    """The TF_TStrings of a little-endian machine, and the places and values of the long ones, which are left empty."""
    flat = array.ravel()
    packed = bytearray()
    for start in range(0, len(flat), _STEP):
        items = flat[start : start + _STEP].tolist()
        packed += struct.pack(f"{CELL}p" * len(items), *items)  # a byte with the size, then as much as fits
    cells = np.frombuffer(packed, np.uint8).reshape(-1, CELL)
    places = np.flatnonzero(cells[:, 0] > _MOST_SMALL)
    cells[:, 0] <<= 2
    cells[places] = 0
    return bytes(packed), places.tolist(), flat[places].tolist()


def unpack_strings(flat: Array, packed: bytes, places: list[int], long: list[bytes]) -> None:
    """Fill `flat` from TF_TStrings, and from the places and values of those that are not in their cells."""
    cells = np.frombuffer(packed, np.uint8).reshape(-1, CELL).copy()
    cells[:, 0] >>= 2
    cells[places] = 0
    for start in range(0, len(flat), _STEP):
        some = cells[start : start + _STEP]
        flat[start : start + _STEP] = struct.unpack(f"{CELL}p" * len(some), some.data)
    flat[places] = np.array(long, object)
