"""Results that are slow to make and safe to lose, kept in the user's cache folder."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from tfsh._errors import Error
from tfsh._files import user_folder, write_whole

_MOST_BYTES = 512 << 20


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _path(key: str) -> str:
    import hashlib

    return os.path.join(user_folder("cache"), hashlib.sha256(os.fsencode(key)).hexdigest()[:32])


def recall(key: str) -> bytes | None:
    """What was remembered under `key`, unless it is gone or damaged."""
    try:
        with open(_path(key), "rb") as file:
            checksum, data = file.read(4), file.read()
    except OSError:
        return None
    return data if checksum == _checksum(data) else None


def remember(key: str, data: bytes) -> None:
    """Keep `data` if the folder allows it, and drop the oldest entries past the size limit."""
    folder = user_folder("cache")
    with suppress(OSError, Error):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with write_whole(_path(key), force=True) as file:
            file.write(_checksum(data))
            file.write(data)
        total = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > _MOST_BYTES:
                os.unlink(entry.path)
