"""Kernels that call a Python class. The library calls them on threads of its own, and no exception may reach it."""

from __future__ import annotations

import itertools
import os
import threading
import traceback
from typing import Any

from tfsh._native import arrays, definitions, tensors
from tfsh._native.api import Failure, buffer_bytes, c_text, checked, ffi, lib, new_status
from tfsh._native.definitions import Arg, Definition

_CODES = {ValueError: "INVALID_ARGUMENT", TypeError: "INVALID_ARGUMENT", StopIteration: "OUT_OF_RANGE"}
_callbacks: list[Any] = []  # the library holds them for as long as it lives
_kernels: dict[int, _Kernel] = {}  # by the number that the library holds in place of a pointer
_numbers = itertools.count(1)


def retold(error: BaseException, path: str) -> str:
    """An exception on one line, with the last place in the plugin's file that it passed."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    try:
        words = " ".join(str(error).split())
    except Exception:
        words = ""
    where = f" ({os.path.basename(path)}, line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}{': ' if words else ''}{words[:400]}{where}"


class _Kernel:
    def __init__(self, op: Definition, kind: Any, construction: Any) -> None:
        node = ffi.gc(checked(lib.TF_OpKernelConstruction_GetNodeDef, construction), lib.TF_DeleteBuffer)
        attrs = definitions.attr_values(buffer_bytes(node), op, arrays.DTYPES)
        for name in (name for name, (declared, _) in op.attrs.items() if declared == "tensor"):
            attrs[name] = _array(lib.TF_OpKernelConstruction_GetAttrTensor, construction, c_text(name))
        self.op = op
        self.inputs, self.outputs = ([_length(arg, attrs) for arg in args] for args in (op.inputs, op.outputs))
        self.instance = kind() if kind.__init__ is object.__init__ else kind(attrs)
        self.lock = threading.Lock()

    def compute(self, context: Any) -> None:
        flat = (_array(lib.TF_GetInput, context, at) for at in range(lib.TF_NumInputs(context)))
        inputs = [next(flat) if length is None else list(itertools.islice(flat, length)) for length in self.inputs]
        with self.lock:  # until the results are copied, since they may be the instance's state
            for at, (name, value) in enumerate(self._flattened(self.instance.compute(*inputs))):
                enum = lib.TF_ExpectedOutputDataType(context, at)
                checked(
                    lib.TF_SetOutput, context, at, arrays.to_tensor(value, enum, f"output {name} of {self.op.name}")
                )

    def _flattened(self, result: Any) -> list[tuple[str, Any]]:
        op = self.op
        if not op.outputs:
            return []
        results = [result] if len(op.outputs) == 1 else _several(result, len(op.outputs), f"{op.name}'s compute")
        return [
            (arg.name, value)
            for arg, length, each in zip(op.outputs, self.outputs, results, strict=True)
            for value in ([each] if length is None else _several(each, length, f"output {arg.name} of {op.name}"))
        ]


def _array(getter: Any, *arguments: Any) -> Any:
    tensor = ffi.new("TF_Tensor**")
    checked(getter, *arguments, tensor)
    return arrays.to_array(tensors.own(tensor[0]))


def _length(arg: Arg, attrs: dict[str, Any]) -> int | None:
    value = attrs[arg.length] if arg.length else None
    return len(value) if isinstance(value, list) else value


def _several(result: Any, count: int, label: str) -> Any:
    if isinstance(result, tuple | list) and len(result) == count:
        return result
    given = len(result) if isinstance(result, tuple | list) else type(result).__name__
    raise Failure("INVALID_ARGUMENT", f"{label} must give a tuple or list of {count} arrays, not {given}")


def register(op: Definition, kind: type, path: str) -> None:
    """Make the class `kind`, from the file `path`, the CPU kernel of `op`."""

    def fail(report: Any, context: Any, error: BaseException) -> None:
        if isinstance(error, Failure):
            code, message = error.code, str(error)
        else:
            code = next((code for each, code in _CODES.items() if isinstance(error, each)), "UNKNOWN")
            message = f"{op.name} raised {retold(error, path)}"
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)  # to the log, for -v
        report(context, new_status(code, message))

    def create(construction: Any) -> Any:
        number = next(_numbers)
        try:
            _kernels[number] = _Kernel(op, kind, construction)
        except BaseException as error:
            fail(lib.TF_OpKernelConstruction_Failure, construction, error)
        return ffi.cast("void*", number)

    def compute(pointer: Any, context: Any) -> None:
        try:
            _kernels[int(ffi.cast("uintptr_t", pointer))].compute(context)
        except BaseException as error:
            fail(lib.TF_OpKernelContext_Failure, context, error)

    def delete(pointer: Any) -> None:
        _kernels.pop(int(ffi.cast("uintptr_t", pointer)), None)

    callbacks = (
        ffi.callback("void*(TF_OpKernelConstruction*)", create),
        ffi.callback("void(void*, TF_OpKernelContext*)", compute),
        ffi.callback("void(void*)", delete),
    )
    _callbacks.append(callbacks)
    name = c_text(op.name)
    checked(lib.TF_RegisterKernelBuilder, name + b"Python", lib.TF_NewKernelBuilder(name, b"CPU", *callbacks))
