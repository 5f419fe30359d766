"""Questions that a prompt asks of a workspace, here or in a named session. Answers are JSON-ready."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfsh._runtime.workspace import Workspace


def answer(workspace: Workspace, cwd: str, question: Sequence[str]) -> Any:
    if list(question) == ["status"]:
        signature = workspace.names().signature
        return {
            "model": workspace.model.name,
            "path": workspace.model.source.path,
            "signature": signature and signature.key,
            "partial_runs": list(workspace.partial_runs),
            "jobs": len(workspace.jobs.running),
        }
    return None
