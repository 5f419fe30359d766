"""TFE_Context: run one op or function at a time, on handles that stay here."""

from __future__ import annotations

from tfsh._native.api import Failure, Reply, c_text, checked, ffi, keep, kept, lib, release, text
from tfsh._native.sessions import device_list
from tfsh._native.tensors import RESOURCE, VARIANT, own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Operation = tuple[str, list[tuple[str, bytes]], str, int]  # type, AttrValues, device, how many outputs

_COPY_SILENTLY = 2  # TFE_DEVICE_PLACEMENT_SILENT


class Context:
    def __init__(self, config: bytes) -> None:
        options = ffi.gc(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
        checked(lib.TFE_ContextOptionsSetConfig, options, config, len(config))
        lib.TFE_ContextOptionsSetDevicePlacementPolicy(options, _COPY_SILENTLY)
        # Neither is ever deleted: each thread that has used them keeps pointers, and a server cannot be shut down.
        self.pointer = checked(lib.TFE_NewContext, options)
        self.queue: Any = None  # the executor of asynchronous work


def pointer(number: int) -> Any:
    """The TFE_Context*."""
    return kept(number).pointer


def open_context(config: bytes) -> int:
    return keep(Context(config))


def devices(number: int) -> list[tuple[str, str, int]]:
    return device_list(checked(lib.TFE_ContextListDevices, pointer(number)))


def _own(handle: Any) -> Any:
    return ffi.gc(handle, lib.TFE_DeleteTensorHandle)


def _op(context: Any, name: str, attrs: list[tuple[str, bytes]], device: str, inputs: list[Any]) -> Any:
    op = ffi.gc(checked(lib.TFE_NewOp, context, c_text(name)), lib.TFE_DeleteOp)
    if device:
        checked(lib.TFE_OpSetDevice, op, c_text(device))
    for key, value in attrs:
        checked(lib.TFE_OpSetAttrValueProto, op, c_text(key), value, len(value))
    # With every attribute set, a list goes in one handle at a time. TFE_OpAddInputList crashes on an empty one.
    for handle in inputs:
        checked(lib.TFE_OpAddInput, op, handle)
    return op


def _execute(op: Any, count: int) -> list[Any]:
    results, returned = ffi.new("TFE_TensorHandle*[]", count), ffi.new("int*", count)
    checked(lib.TFE_Execute, op, results, returned)
    return [_own(results[at]) for at in range(returned[0])]


def new_canceller() -> int:
    return keep(ffi.gc(lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager))


def cancel(canceller: int) -> None:
    lib.TFE_CancellationManagerStartCancel(kept(canceller))


def execute(
    number: int, operation: Operation, inputs: list[int | None], canceller: int, queued: bool, tensors: list[Any]
) -> list[tuple[int, int]]:
    """Each input is a handle's number, or None for the next of `tensors`. Returns each output's number and dtype."""
    context, manager, fresh = kept(number), kept(canceller), iter(tensors)
    name, attrs, device, count = operation
    handles = [_own(checked(lib.TFE_NewTensorHandle, next(fresh))) if each is None else kept(each) for each in inputs]
    usual = None
    if queued:  # an op takes its executor from the thread that makes it
        context.queue = context.queue or lib.TFE_NewExecutor(True, True, 0)
        usual = ffi.gc(lib.TFE_ContextGetExecutorForThread(context.pointer), lib.TFE_DeleteExecutor)
        lib.TFE_ContextSetExecutorForThread(context.pointer, context.queue)
    try:
        op = _op(context.pointer, name, attrs, device, handles)
        checked(lib.TFE_OpSetCancellationManager, op, manager)
        results = _execute(op, count)
    finally:
        if usual is not None:
            lib.TFE_ContextSetExecutorForThread(context.pointer, usual)
    return [(keep(handle), lib.TFE_TensorHandleDataType(handle)) for handle in results]


def wait(number: int) -> None:
    """For all queued work. Its first failure is raised once."""
    if queue := kept(number).queue:
        try:
            checked(lib.TFE_ExecutorWaitForAllPendingNodes, queue)
        except Failure:
            lib.TFE_ExecutorClearError(queue)
            raise


def read(numbers: list[int]) -> Reply:
    """The shape of each handle, and the tensors of those that are not opaque."""
    shapes, tensors = [], []
    for handle in map(kept, numbers):
        rank = checked(lib.TFE_TensorHandleNumDims, handle)
        shapes.append(tuple(checked(lib.TFE_TensorHandleDim, handle, at) for at in range(rank)))
        if lib.TFE_TensorHandleDataType(handle) not in (RESOURCE, VARIANT):
            tensors.append(own(checked(lib.TFE_TensorHandleResolve, handle)))
    return Reply(shapes, tensors)


def placement(number: int) -> tuple[str, str, int | None]:
    """The device that made a handle, the one that holds its memory, and its bytes there, unless that is remote."""
    handle = kept(number)
    device = text(checked(lib.TFE_TensorHandleDeviceName, handle))
    backing = text(checked(lib.TFE_TensorHandleBackingDeviceName, handle))
    try:
        return device, backing, checked(lib.TFE_TensorHandleDeviceMemorySize, handle)
    except Failure:
        return device, backing, None


def drop(unused: list[tuple[int, int, bytes | None]]) -> None:
    """Release (context, number, destroy). With `destroy`, DestroyResourceOp's attribute, the resource goes too."""
    for context, number, destroy in unused:
        if destroy is not None:
            try:
                attrs = [("ignore_lookup_error", destroy)]
                _execute(_op(pointer(context), "DestroyResourceOp", attrs, "", [kept(number)]), 0)
            except Failure:
                pass  # its device has left the cluster
        release(number)


def has_functions(number: int, names: list[str]) -> list[bool]:
    return [bool(lib.TFE_ContextHasFunction(pointer(number), c_text(name))) for name in names]


def add_function(number: int, function_def: bytes) -> None:
    checked(lib.TFE_ContextAddFunctionDef, pointer(number), function_def, len(function_def))


def remove_function(number: int, name: str) -> None:
    checked(lib.TFE_ContextRemoveFunction, pointer(number), c_text(name))
