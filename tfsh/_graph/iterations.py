"""How iterations are written after a name: `h@7`, `h@-1`, `h@3,1` and `h@*`. The outermost loop comes first."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfsh._errors import InputError

Iteration = tuple[int, ...]
Selector = tuple[int | None, ...]  # for each loop an iteration, which counts from the end if negative, or None for all

_PART = re.compile(r"\*|-?[0-9]{1,18}")


def split_iteration(word: str) -> tuple[str, Selector | None]:
    """'h@3,*' is ('h', (3, None)). A word without an @ has no selector."""
    name, at, text = word.rpartition("@")
    if not (at and name):
        return word, None
    parts = text.split(",")
    if not all(map(_PART.fullmatch, parts)):
        hint = "write NAME@7, NAME@-1 for the last, NAME@3,1 in nested loops, or NAME@* for each"
        raise InputError(f"{text[:40]!r} in {word[:80]!r} is not an iteration", hint)
    return name, tuple(None if part == "*" else int(part) for part in parts)


def at_iteration(name: str, selector: Sequence[int | None] | None) -> str:
    """The reverse of `split_iteration`."""
    if not selector:
        return name
    return f"{name}@" + ",".join("*" if part is None else str(part) for part in selector)


def widened(selector: Selector | None, depth: int) -> Selector:
    """A part for each of `depth` loops. Those that the selector leaves open take all their iterations."""
    given = selector or ()
    return (*given, *[None] * (depth - len(given)))


def may_give(fetch: str, result: str) -> bool:
    """Whether a run that fetches `fetch` may have a result called `result`, as `h@*` has `h@2`."""
    if fetch == result:
        return True
    name, at, text = fetch.rpartition("@")
    return bool(at) and "*" in text and re.fullmatch(re.escape(name) + "@[0-9]+(,[0-9]+)*", result) is not None
