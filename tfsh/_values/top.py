"""A classifier's best classes, and the files that name them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsh._errors import InputError
from tfsh._files import read_text
from tfsh._values.blocks import native
from tfsh._values.document import json_values
from tfsh._values.tensor import Array, Tensor

_NUMBERED = re.compile(r"""\{?\s*(\d{1,6})\s*[:,;\s]\s*(?:"(.*)"|'(.*)'|(\S.*?))\s*[,}]?""")


def can_rank(tensor: Tensor) -> bool:
    return tensor.dtype.kind in ("float", "int") and tensor.array.ndim > 0 and tensor.array.size > 0


def top_k(tensor: Tensor, k: int, labels: Sequence[str] | None = None) -> list[list[dict[str, Any]]]:
    """For each row of the last axis, its `k` largest as {"index", "value"} and, with labels, "label". NaN is last."""
    if k < 1:
        raise InputError(f"--top takes a number from 1 up, not {k}")
    if not can_rank(tensor):
        raise InputError(f"--top ranks rows of numbers, which {tensor.spec} does not have")
    classes = tensor.shape[-1]
    if labels is not None and len(labels) != classes:
        hint = "give one label for each class"
        if abs(len(labels) - classes) == 1:
            hint = f"{'add a' if len(labels) < classes else 'remove the'} first line if it is the background class"
        raise InputError(f"there are {len(labels):,} labels, but {tensor.spec} has {classes:,} classes", hint)
    rows = []
    for row in tensor.array.reshape(-1, classes):
        best = best_classes(row, k)
        pairs = zip(best.tolist(), json_values(row[best], tensor.dtype), strict=True)
        rows.append([{"index": at, "value": value, **({"label": labels[at]} if labels else {})} for at, value in pairs])
    return rows


def best_classes(scores: Array, k: int) -> Array:
    """The places of the `k` largest along the last axis. Of equal ones the first wins, and NaN is last."""
    scores = native(scores)
    falling = -scores if scores.dtype.kind == "f" else ~scores
    if falling.ndim == 1 and k < len(falling) // 8:
        last = np.partition(falling, k - 1)[k - 1]
        places = np.flatnonzero(~(falling > last))
        return places[np.argsort(falling[places], kind="stable")[:k]]
    return np.argsort(falling, -1, kind="stable")[..., :k]


def read_labels(path: str) -> list[str]:
    """One label a line, lines of 'INDEX label', a JSON list, or a JSON object by index."""
    text = read_text(path).strip("\n")
    if not text.strip():
        raise InputError(f"{path} holds no labels", "write one label on each line")
    try:
        value = json.loads(text) if text.lstrip()[0] in "[{" else None
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, list):
        return [_label(item) for item in value]
    if isinstance(value, dict):
        if not all(key.isdecimal() and len(key) < 7 for key in value):
            raise InputError(f"{path}: the keys are not class numbers", 'write {"0": "cat", "1": "dog"}')
        return _by_index({int(key): _label(item) for key, item in value.items()})
    lines = [line.strip() for line in text.rstrip().split("\n")]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = {int(match[1]): match[2] or match[3] or match[4] or "" for match in matches if match}
    # Labels may start with a number themselves, so it counts as an index only when the lines count from 0.
    return _by_index(numbered) if len(numbered) == len(matches) and 0 in numbered and 1 in numbered else lines


def _label(item: Any) -> str:
    return str(item[-1] if isinstance(item, list) and item else item)  # Keras has [synset, name]


def _by_index(labels: dict[int, str]) -> list[str]:
    return [labels.get(at, "") for at in range(max(labels, default=-1) + 1)]
