"""TF_Server, and what ties an eager context to a cluster."""

from __future__ import annotations

import os

from tfsh._native.api import checked, lib, text


def serve(server_def: bytes) -> str:
    """Returns the server's target. It can be neither stopped nor deleted, and ends with this process."""
    # Otherwise it keeps each client waiting for ever for a peer that is down, and never says which.
    os.environ.setdefault("GRPC_FAIL_FAST", "true")
    server = checked(lib.TF_NewServer, server_def, len(server_def))
    checked(lib.TF_ServerStart, server)
    return text(lib.TF_ServerTarget(server))
