"""Read and write MLIR modules. The C API cannot, so this uses two other parts of TensorFlow's wheel."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from functools import cache

from tfsh._native.api import PATH, StatusFailure, ffi, lib, new_status, status_failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# std::string tensorflow::ExperimentalRunPassPipeline(const std::string& module, const std::string& passes,
#                                                     bool print_locations, TF_Status*)
_RUN_PASSES = (
    "_ZN10tensorflow27ExperimentalRunPassPipeline"
    "ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_bP10TSL_Status"
)
_OPERATOR_DELETE = "_ZdlPv"
_SHORT_STRING = 15  # up to this length, the characters are inside the std::string itself


class _CppString(ctypes.Structure):
    """The layout of libstdc++'s std::string, which the mangled name above guarantees."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("buffer", ctypes.c_size_t * 2))


def _string_reference(text: bytes) -> Any:
    """Return a const std::string& that is valid for as long as `text` lives."""
    return ctypes.byref(_CppString(ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p), len(text)))


def run_passes(module: bytes, passes: str, print_locations: bool) -> str:
    """Parse a module from text or bytecode, run a pipeline of passes on it, and return it as text."""
    library = ctypes.CDLL(PATH)
    if not hasattr(library, _RUN_PASSES):
        raise StatusFailure("UNIMPLEMENTED", "this build of TensorFlow cannot print MLIR")
    function, pipeline, status = library[_RUN_PASSES], passes.encode(), new_status()
    function.restype = _CppString
    status_pointer = ctypes.c_void_p(int(ffi.cast("uintptr_t", status)))
    result = function(_string_reference(module), _string_reference(pipeline), print_locations, status_pointer)
    text = ""
    if result.size > _SHORT_STRING:
        text = ctypes.string_at(result.data, result.size).decode(errors="replace")
        library[_OPERATOR_DELETE](ctypes.c_void_p(result.data))
    if lib.TF_GetCode(status):
        raise status_failure(status)
    return text


def print_module(module: bytes) -> bytes:
    """Return a module as UTF-8 text, with the locations of its ops."""
    return run_passes(module, "", True).encode()


@cache
def _stablehlo_extension() -> Any:
    """Load the wheel's Python extension for StableHLO, which needs nothing else of the tensorflow package."""
    path = os.path.join(os.path.dirname(PATH), "compiler", "mlir", "stablehlo", "stablehlo_extension.so")
    spec = importlib.util.spec_from_file_location("stablehlo_extension", path)
    assert spec is not None and spec.loader is not None
    try:
        extension = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(extension)
    except ImportError as error:
        raise StatusFailure("UNIMPLEMENTED", f"this build of TensorFlow cannot convert StableHLO: {error}") from None
    return extension


def _converter(name: str) -> Any:
    """Return the extension's function from bytes to bytes. Newer builds give that one a suffix."""
    extension = _stablehlo_extension()
    return getattr(extension, f"{name}_str", None) or getattr(extension, name)


def to_stablehlo(module: bytes) -> bytes:
    """Convert a stored module from the versioned dialect, VHLO, to plain StableHLO bytecode."""
    try:
        return bytes(_converter("deserialize_portable_artifact")(module))
    except (ValueError, SystemError) as error:  # old builds wrap the one in the other
        raise StatusFailure("INVALID_ARGUMENT", str(error.__cause__ or error)) from None


def for_version(module: bytes, version: str) -> bytes:
    """Store a module again, so that libraries with StableHLO `version` or later can read it."""
    try:
        return bytes(_converter("serialize_portable_artifact")(to_stablehlo(module), version))
    except (ValueError, SystemError) as error:  # old builds wrap the one in the other
        raise StatusFailure("INVALID_ARGUMENT", str(error.__cause__ or error)) from None
