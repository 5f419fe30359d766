"""TensorFlow's three loaders of shared libraries."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from typing import Any

from tfsh._native import sessions
from tfsh._native.api import PATH, c_text, checked, lib

_DEVICE_ENTRIES = ("SE_InitPlugin", "TFNPD_InitPlugin", "TF_InitKernel", "TF_InitGraph", "TF_InitProfiler")
_GROWING = b"\x32\x02\x20\x01"  # the ConfigProto gpu_options { allow_growth: true }


class _Table(ctypes.Structure):
    _fields_ = (("abi", ctypes.c_int), ("api", ctypes.c_int), ("size", ctypes.c_size_t), ("ops", ctypes.c_void_p))


class _Scheme(ctypes.Structure):
    """TF_FilesystemPluginOps."""

    _fields_ = (("name", ctypes.c_char_p), ("tables", _Table * 4))


class _Filesystems(ctypes.Structure):
    """TF_FilesystemPluginInfo."""

    _fields_ = (("count", ctypes.c_size_t), ("schemes", ctypes.POINTER(_Scheme)), ("memory", ctypes.c_void_p * 2))


def _share_symbols() -> None:
    """A plugin that is not linked against the library finds its symbols only if they are global.

    Some wheels export BoringSSL, which would then crash Python's OpenSSL modules, so those are bound first.
    """
    for module in ("_hashlib", "_ssl"):
        with suppress(ImportError):
            __import__(module)
    ctypes.CDLL(PATH, os.RTLD_GLOBAL)


def load(path: str, survey: bool) -> dict[str, list[Any]]:
    """Give the library to each loader that it has an entry point for. With `survey`, returns what those added."""
    _share_symbols()
    checked(lib.TF_LoadLibrary, c_text(path))  # first, as ops register themselves when the file is first opened
    library = ctypes.CDLL(path)
    added: dict[str, list[Any]] = {}
    if hasattr(library, "TF_InitPlugin"):
        checked(lib.TF_RegisterFilesystemPlugin, c_text(path))
        added["filesystem"] = _schemes(library) if survey else []
    if any(hasattr(library, name) for name in _DEVICE_ENTRIES):
        before = _devices() if survey else []
        checked(lib.TF_LoadPluggableDeviceLibrary, c_text(path))
        added["device"] = [device for device in _devices() if device not in before] if survey else []
    return added


def _schemes(library: ctypes.CDLL) -> list[str]:
    """The C API cannot list schemes, so the plugin is asked to describe itself again."""
    info = _Filesystems()
    library.TF_InitPlugin(ctypes.byref(info))
    return [(info.schemes[at].name or b"").decode(errors="replace") for at in range(info.count)]


def _devices() -> list[Any]:
    """Those that a new session gets. It sizes the thread pools, so this is for a worker that is thrown away."""
    session = sessions.Session(_GROWING, "")
    session.start()
    return sessions.device_list(checked(lib.TF_SessionListDevices, session.handle))
