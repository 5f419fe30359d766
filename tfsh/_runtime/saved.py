"""Old names for `weights.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfsh._cancel import Cancel
from tfsh._runtime.client import Client
from tfsh._runtime.weights import read_saved, read_weights
from tfsh._runtime.workspace import Workspace

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def saved_values(workspace: Workspace, keys: Sequence[str]) -> list[Tensor]:
    return read_saved(Client(workspace), keys)


def current_values(workspace: Workspace, names: Sequence[str], cancel: Cancel) -> dict[str, Tensor]:
    return read_weights(Client(workspace, cancel), names)
