"""Tell a leak from an allocator that is only settling."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

FEWEST_RUNS = 10
_STRETCHES = 5
_NOISE = 256 * 1024  # bytes in all; a heap wanders by about this much


def growth_per_run(resident: Sequence[tuple[int, int]]) -> int | None:
    """The bytes that each run adds, from pairs of runs done and bytes held. It is None if there are too few.

    A leak shows in every stretch of the runs, and a pool that grows once in only one, so their median is taken.
    """
    if len(resident) < FEWEST_RUNS:
        return None
    marks = [resident[at * (len(resident) - 1) // _STRETCHES] for at in range(_STRETCHES + 1)]
    slopes = [(after - before) / max(end - start, 1) for (start, before), (end, after) in pairwise(marks)]
    slope = median(slopes)
    return round(slope) if slope * (marks[-1][0] - marks[0][0]) > _NOISE else 0
