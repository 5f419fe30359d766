"""reset: put the workspace back as it was loaded."""

from __future__ import annotations

from tfsh._runtime.client import Client


def reset(client: Client, *, restart: bool = False) -> None:
    """Drop the session, with its jobs, partial runs and paused run. `restart` stops the library too."""
    if restart:
        client.workspace.restart()
    client.workspace.reset()
