"""Variables by the names of the attributes that held them, for exports whose nodes are only Variable_1, Variable_2."""

from __future__ import annotations

from tfsh._model import state
from tfsh._model.model import Model


def attribute_path(key: str) -> str:
    """A TF2 checkpoint's key without its fixed ending, as in 'params/layer_0/kernel'."""
    return key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")


def attribute_paths(model: Model) -> dict[str, str]:
    """For each variable of the graph that the checkpoint holds, the path that it was saved under."""
    return {name: attribute_path(key) for name, key in state.checkpoint_keys(model).items()}
