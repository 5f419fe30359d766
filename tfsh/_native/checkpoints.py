"""TF_CheckpointReader."""

from __future__ import annotations

from tfsh._native.api import Failure, Reply, c_text, checked, ffi, lib
from tfsh._native.tensors import own


def read(prefix: str, keys: list[str]) -> Reply:
    reader = ffi.gc(checked(lib.TF_NewCheckpointReader, c_text(prefix)), lib.TF_DeleteCheckpointReader)
    for key in keys:
        if not lib.TF_CheckpointReaderHasTensor(reader, c_text(key)):
            raise Failure("NOT_FOUND", f"{prefix} has no tensor {key!r}")
    return Reply(None, [own(checked(lib.TF_CheckpointReaderGetTensor, reader, c_text(key))) for key in keys])
