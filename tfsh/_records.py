"""TFRecord files. A record is its length, that length's checksum, its bytes and their checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import count
from typing import IO

from google_crc32c import value as crc32c

from tfsh._errors import InputError

_HEADER = struct.Struct("<QI")
_PIECE = 1 << 24


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as TensorFlow stores it."""
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_records(head: bytes) -> bool:
    """Whether a file that starts with `head` is a TFRecord file."""
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _checksum(head[:8])


def frame(record: bytes) -> bytes:
    """A record as it stands in a file."""
    length = struct.pack("<Q", len(record))
    return length + struct.pack("<I", _checksum(length)) + record + struct.pack("<I", _checksum(record))


def read_records(stream: IO[bytes], label: str) -> Iterator[bytes]:
    """Each record of a buffered stream. One that is cut off or corrupt is an InputError."""
    for record in scan_records(stream, label):
        if isinstance(record, InputError):
            raise record
        yield record


def scan_records(stream: IO[bytes], label: str) -> Iterator[bytes | InputError]:
    """Each record, or what is wrong with it. A corrupt length is raised, as the records after it cannot be found."""
    for number in count():
        header = stream.read(_HEADER.size)
        if not header:
            return
        if len(header) < _HEADER.size:
            yield _damage(label, number, "is cut off: the file ends inside its header")
            return
        length, checksum = _HEADER.unpack(header)
        if checksum != _checksum(header[:8]):
            raise _damage(label, number, "is corrupt: its length does not match its checksum")
        record = stream.read(length) if length <= _PIECE else _read_long(stream, length)
        footer = stream.read(4)
        if len(footer) < 4:
            yield _damage(label, number, f"is cut off: it has {len(record) + len(footer):,} of {length + 4:,} bytes")
            return
        if int.from_bytes(footer, "little") == _checksum(record):
            yield record
        else:
            yield _damage(label, number, "is corrupt: its bytes do not match their checksum")


def _read_long(stream: IO[bytes], length: int) -> bytes:
    """In pieces, so that no room is made for bytes that the file only claims to have."""
    pieces = []
    while length and (piece := stream.read(min(length, _PIECE))):
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)


def _damage(label: str, number: int, what: str) -> InputError:
    return InputError(f"{label}, record {number} {what}", "write or copy the file again", code="DATA_LOSS")
