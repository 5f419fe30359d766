"""The values of variables: from the session if there is one, and otherwise straight from the checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfsh._cancel import Cancel
from tfsh._library import native
from tfsh._model.state import checkpoint_keys
from tfsh._runtime.workspace import Workspace

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def saved_values(workspace: Workspace, keys: Sequence[str]) -> list[Tensor]:
    checkpoint = workspace.model.checkpoint
    if checkpoint is None or not keys:
        return []
    return workspace.worker().fetch(native.checkpoints.read, checkpoint.prefix, list(keys))[1]


def current_values(workspace: Workspace, names: Sequence[str], cancel: Cancel) -> dict[str, Tensor]:
    """Those of the graph's variables `names` that have a value."""
    options = workspace.options
    if workspace.live_session is None and not (options.init or options.connect):
        keys = checkpoint_keys(workspace.model)
        if not any("/part_" in name for name in names):  # a slice of a partitioned variable has the key of the whole
            saved = [name for name in names if name in keys]
            return dict(zip(saved, saved_values(workspace, [keys[name] for name in saved]), strict=True))
    from tfsh._runtime.session.variables import session_variables

    variables = session_variables(workspace.session(cancel))
    ready = set(variables.initialised())
    return variables.read([name for name in names if name in ready])
