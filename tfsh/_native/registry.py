"""What this build of the library knows."""

from __future__ import annotations

from tfsh._native import graphs
from tfsh._native.api import buffer_bytes, checked, ffi, lib, new_buffer, text


def version() -> str:
    return text(lib.TF_Version())


def graph_versions() -> bytes:
    """The VersionDef of a new graph."""
    buffer = new_buffer()
    checked(lib.TF_GraphVersions, graphs.new(), buffer)
    return buffer_bytes(buffer)


def ops() -> bytes:
    """An OpList."""
    return buffer_bytes(ffi.gc(lib.TF_GetAllOpList(), lib.TF_DeleteBuffer))


def kernels() -> bytes:
    """A KernelList."""
    return buffer_bytes(ffi.gc(checked(lib.TF_GetAllRegisteredKernels), lib.TF_DeleteBuffer))
