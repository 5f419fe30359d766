"""What a path means to the user who typed it, who may be the client of a named session."""

from __future__ import annotations

import os
from contextvars import ContextVar

CLIENT_PID: ContextVar[int | None] = ContextVar("CLIENT_PID", default=None)
_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def descriptor_of(path: str) -> int | None:
    """The descriptor that a path such as /dev/stdin, or the result of <(command), stands for."""
    folder, _, number = path.rpartition("/")
    if folder in ("/dev/fd", "/proc/self/fd") and number.isascii() and number.isdecimal() and len(number) < 10:
        return int(number)
    return _STREAMS.get(path)


def user_path(cwd: str, path: str) -> str:
    """A name by which this process can open `path`."""
    client, descriptor = CLIENT_PID.get(), descriptor_of(path)
    if client is not None and descriptor is not None:
        return f"/proc/{client}/fd/{descriptor}"
    return os.path.join(cwd, os.path.expanduser(path))


def user_location(cwd: str, text: str) -> str:
    """Like `user_path`, for where a URL or - may stand too."""
    return text if text == "-" or "://" in text else user_path(cwd, text)


def same_file(one: str, other: str) -> bool:
    """Whether two paths lead to one place. Neither has to exist."""
    return os.path.realpath(one) == os.path.realpath(other)
