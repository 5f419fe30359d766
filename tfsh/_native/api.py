"""The open library, the one status check, and the table that owns what outlives a request."""

from __future__ import annotations

import itertools
import os

from tfsh._native import _ffi

TYPE_CHECKING = False  # the worker starts faster without the typing module
if TYPE_CHECKING:
    from typing import Any

CODES = """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS
UNAUTHENTICATED""".split()  # noqa: SIM905

ffi: Any = _ffi.ffi
PATH = os.environ["TFSH_WORKER_LIBRARY"]
lib: Any = ffi.dlopen(PATH, os.RTLD_LOCAL | os.RTLD_LAZY)
lib.TF_Version()

_objects: dict[int, Any] = {}
_numbers = itertools.count(1)


class Failure(Exception):
    """A status other than OK."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Reply:
    """What a request returns when it has TF_Tensors to send back."""

    __slots__ = ("tensors", "value")

    def __init__(self, value: object, tensors: list[Any]) -> None:
        self.value = value
        self.tensors = tensors


def new_status(code: str = "OK", message: str = "") -> Any:
    status = ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus)
    lib.TF_SetStatus(status, CODES.index(code), message.replace("\0", " ").encode(errors="replace"))
    return status


def failure_of(status: Any) -> Failure:
    code = lib.TF_GetCode(status)
    return Failure(CODES[code] if code < len(CODES) else "UNKNOWN", text(lib.TF_Message(status)))


def checked(function: Any, *arguments: Any) -> Any:
    """Call a function whose last parameter is a TF_Status."""
    status = lib.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if lib.TF_GetCode(status):
            raise failure_of(status)
        return result
    finally:
        lib.TF_DeleteStatus(status)


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), "utf-8", "replace")


def c_text(value: str) -> bytes:
    return value.encode("utf-8", "surrogateescape")


def new_buffer(data: bytes | None = None) -> Any:
    return ffi.gc(
        lib.TF_NewBuffer() if data is None else lib.TF_NewBufferFromString(data, len(data)), lib.TF_DeleteBuffer
    )


def buffer_bytes(buffer: Any) -> bytes:
    return bytes(ffi.buffer(buffer.data, buffer.length)) if buffer.length else b""


def keep(thing: object) -> int:
    """Hold `thing` until it is released. The parent knows it by the number returned."""
    number = next(_numbers)
    _objects[number] = thing
    return number


def kept(number: int) -> Any:
    try:
        return _objects[number]
    except KeyError:
        raise Failure("CANCELLED", "the session was closed") from None


def release(*numbers: int) -> None:
    for number in numbers:
        _objects.pop(number, None)
