"""TF_Server, and what ties an eager context to a cluster."""

from __future__ import annotations

import os

from tfsh._native.api import buffer_bytes, c_text, checked, lib, new_buffer, new_status, text
from tfsh._native.eager import pointer

_KEEP_ALIVE = 600  # seconds for which a server keeps the context of a client that has fallen silent


def serve(server_def: bytes) -> str:
    """Returns the server's target. It can be neither stopped nor deleted, and ends with this process."""
    # Otherwise it keeps each client waiting for ever for a peer that is down, and never says which.
    os.environ.setdefault("GRPC_FAIL_FAST", "true")
    server = checked(lib.TF_NewServer, server_def, len(server_def))
    checked(lib.TF_ServerStart, server)
    return text(lib.TF_ServerTarget(server))


def join(context: int, server_def: bytes) -> None:
    checked(lib.TFE_ContextSetServerDef, pointer(context), _KEEP_ALIVE, server_def, len(server_def))


def update(context: int, server_def: bytes) -> None:
    checked(lib.TFE_ContextUpdateServerDef, pointer(context), _KEEP_ALIVE, server_def, len(server_def))
    lib.TFE_ContextClearCaches(pointer(context))


def is_alive(context: int, task: str) -> bool:
    return bool(checked(lib.TFE_ContextCheckAlive, pointer(context), c_text(task)))


def enable_collectives(context: int, server_def: bytes) -> None:
    checked(lib.TFE_EnableCollectiveOps, pointer(context), server_def, len(server_def))


def check_peer(context: int, task: str, milliseconds: int) -> None:
    checked(lib.TFE_CollectiveOpsCheckPeerHealth, pointer(context), c_text(task), milliseconds)


def abort(context: int, reason: str) -> None:
    lib.TFE_AbortCollectiveOps(pointer(context), new_status("ABORTED", reason))


def put(context: int, key: str, value: str) -> None:
    checked(lib.TFE_InsertConfigKeyValue, pointer(context), c_text(key), c_text(value))


def get(context: int, key: str, milliseconds: int) -> bytes:
    value = new_buffer()
    checked(lib.TFE_GetConfigKeyValue, pointer(context), c_text(key), milliseconds, value)
    return buffer_bytes(value)


def delete(context: int, key: str) -> None:
    checked(lib.TFE_DeleteConfigKeyValue, pointer(context), c_text(key))


def barrier(context: int, name: str, milliseconds: int) -> None:
    checked(lib.TFE_WaitAtBarrier, pointer(context), c_text(name), milliseconds)
