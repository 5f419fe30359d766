"""The part that many documents share: a tensor's dtype and shape."""

from __future__ import annotations

from typing import TypedDict

from tfsh._graph.dtypes import Spec


class SpecDocument(TypedDict):
    """None stands for what is not known: the dtype, the rank or one size."""

    dtype: str | None
    shape: list[int | None] | None


def spec_document(spec: Spec) -> SpecDocument:
    return {"dtype": spec.dtype and spec.dtype.name, "shape": None if spec.shape is None else list(spec.shape)}
