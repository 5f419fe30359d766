"""What a value's text may refer to, and the options that say how files are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tfsh._graph.dtypes import Spec
from tfsh._values.tensor import Tensor


class Scope(NamedTuple):
    cwd: str = ""  # one process serves several clients, so its own folder means nothing
    stored: Mapping[str, Tensor] = MappingProxyType({})
    stdin: Callable[[], bytes] | None = None
    seed: int | None = None
    resize: str | None = None  # --resize: "224x224", "224" or "auto"
    scale: str | None = None  # --scale: the range that 0..255 maps onto, such as "-1,1"
    csv: str | None = None  # --csv: "decimal=comma,header=no"
    features: Callable[[], Mapping[str, Spec]] | None = None  # tf.Example feature types, from the graph's parser
    read: Callable[[str], bytes] | None = None  # reads a URL through a filesystem plugin
    files: bool = True  # False for text that is data, and must not reach into the user's files
