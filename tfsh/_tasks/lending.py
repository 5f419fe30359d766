"""Give a scratch workspace the values of the user's variables, so that both compute the same."""

from __future__ import annotations

from tfsh._runtime.client import Client
from tfsh._runtime.session.variables import session_variables


def lend_variables(client: Client, other: Client) -> None:
    """It copies only where a fresh load may differ: --init draws anew, and a server or a command changes values."""
    live = client.workspace.live_session
    if client.options.init or client.options.connect or (live is not None and live.used):
        ours, theirs = session_variables(client.session()), session_variables(other.session())
        theirs.copy_from(ours, [name for name in ours.initialised() if name in theirs.all])
