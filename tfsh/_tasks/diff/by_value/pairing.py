"""Pair the tensors of two runs by their values, keeping the order in which data flows. Names only break ties."""

from __future__ import annotations

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tfsh._tasks.diff.by_value.flow import RunDataFlow
from tfsh._values.layouts import AxisOrder, axis_orders, long_axes, without_masks
from tfsh._values.tensor import Array, Tensor

_SAMPLE_SIZE = 1024  # elements of each tensor
_RELATED_DISTANCE = 0.6  # unrelated tensors are about 1 apart, or 0.8 if neither has negative values
_LAST_RANK = (4, 0.0)
_REARRANGING_OP = re.compile(r"reshape|transpose|squeeze|expand_?dims|flatten|quantize|cast", re.IGNORECASE)


class TensorMatch(NamedTuple):
    """The tensor of the other run that corresponds to one of the reference run, and how its axes are ordered."""

    position: int
    order: AxisOrder


class _PairCandidate(NamedTuple):
    """A tensor of the reference run that one of the other run might be."""

    distance: float
    position: int
    order: AxisOrder


class ValuePairing:
    """Makes a one-to-one match between the tensors of two runs. `values` are those of the reference run.

    The surest pairs are made first. Each then confines the rest: what comes before one of its tensors can pair only
    with what comes before the other.
    """

    def __init__(self, reference: RunDataFlow, other: RunDataFlow, values: Sequence[Tensor]) -> None:
        self._reference = reference
        self._other = other
        self._candidates = _nearest_candidates(values, other.values)
        self._allowed = [(1 << len(reference.tensors)) - 1] * len(other.tensors)  # masks of reference positions
        self._matches: dict[int, TensorMatch] = {}

    def matches(self, known: Mapping[int, int], excluded: Collection[int] = ()) -> dict[int, TensorMatch]:
        """Return the match for each reference tensor that has one, in order.

        `known` maps positions in the other run to those in the reference. Its tensors `excluded` stay unpaired.
        """
        done = set(excluded)
        for position, reference_position in known.items():
            same = [each for each in self._candidates[position] if each.position == reference_position]
            if same and reference_position not in self._matches:
                self._accept(position, same[0])
                done.add(position)
        pending = [((0, 0.0), position) for position in range(len(self._other.tensors)) if position not in done]
        while pending:
            rank, position = heapq.heappop(pending)
            choice = self._choose(position)
            if choice is None:
                if rank < _LAST_RANK:  # its place may be clear once its neighbours are paired
                    heapq.heappush(pending, (_LAST_RANK, position))
            elif choice[0] > rank:  # other pairs are surer
                heapq.heappush(pending, (choice[0], position))
            else:
                self._accept(position, choice[1])
        return dict(sorted(self._matches.items()))

    def _choose(self, position: int) -> tuple[tuple[int, float], _PairCandidate] | None:
        """Return the best candidate that the flow still allows, after a rank that is lower the surer that choice is."""
        everything = self._candidates[position]
        allowed = [
            each
            for each in everything
            if self._allowed[position] >> each.position & 1 and each.position not in self._matches
        ]
        if not allowed:
            return None
        only_rearranges = _REARRANGING_OP.search(self._other.tensors[position].op)
        if only_rearranges and not _is_tied(allowed[0], everything[0]):
            return None  # it only rearranges a tensor that is paired already
        if allowed[0].distance > _RELATED_DISTANCE:
            return self._choose_by_position(position, allowed)
        tied = [each for each in allowed if _is_tied(each, allowed[0])]
        best = min(tied, key=lambda candidate: self._tie_breaker(position, candidate))
        on_its_path = self._reference.ancestors[best.position] | self._reference.descendants[best.position]
        # Equal values on different paths, such as each layer's copy of a mask, wait for the flow to tell them apart.
        is_ambiguous = any(each.position != best.position and not on_its_path >> each.position & 1 for each in tied)
        # The op that computed the values chooses first, although rounding may put its rearranged copy a little nearer.
        distance = _tie_limit(allowed[0]) if only_rearranges else allowed[0].distance
        return (int(is_ambiguous), distance), best

    def _choose_by_position(
        self, position: int, allowed: list[_PairCandidate]
    ) -> tuple[tuple[int, float], _PairCandidate] | None:
        """Choose for a tensor that is near none, as after a gross fault: by name, or else by its place in the flow."""
        named = [each for each in allowed if self._share_a_name(each.position, position)]
        if named:
            return (2, named[0].distance), named[0]
        depth = self._other.depths[position]
        level = [each for each in allowed if self._reference.depths[each.position] == depth]
        if level and self._other.tensors[position].is_matrix_product:
            return (3, float(depth)), level[0]
        in_place = [each for each in level if self._have_paired_inputs(each.position, position)]
        return (_LAST_RANK, in_place[0]) if len(level) == len(in_place) == 1 else None

    def _have_paired_inputs(self, reference_position: int, position: int) -> bool:
        """Return whether two tensors are computed directly from tensors that are paired with each other."""
        matches = [self._matches.get(each) for each in self._reference.tensors[reference_position].inputs]
        inputs = set(self._other.tensors[position].inputs)
        return bool(inputs) and {match and match.position for match in matches} == inputs

    def _tie_breaker(self, position: int, candidate: _PairCandidate) -> tuple[bool, bool, bool, int]:
        """Return a sort key that prefers a shared name, then the same shape. A fused op gives the last of its names."""
        is_named = self._share_a_name(candidate.position, position)
        has_other_shape = self._reference.values[candidate.position].shape != self._other.values[position].shape
        return not is_named, has_other_shape, bool(candidate.order), candidate.position * (-1 if is_named else 1)

    def _share_a_name(self, reference_position: int, position: int) -> bool:
        endings = _name_endings(self._other.tensors[position].name)
        return not endings.isdisjoint(_name_endings(self._reference.tensors[reference_position].name, longest=True))

    def _accept(self, position: int, candidate: _PairCandidate) -> None:
        self._matches[candidate.position] = TensorMatch(position, candidate.order)
        for earlier in _set_bits(self._other.ancestors[position]):
            self._allowed[earlier] &= self._reference.ancestors[candidate.position]
        for later in _set_bits(self._other.descendants[position]):
            self._allowed[later] &= self._reference.descendants[candidate.position]


def _is_tied(candidate: _PairCandidate, best: _PairCandidate) -> bool:
    return candidate.distance <= _tie_limit(best)


def _tie_limit(best: _PairCandidate) -> float:
    """Return the greatest distance that counts as equal to that of `best`."""
    return best.distance * 1.01 + 1e-7


def _set_bits(mask: int) -> Iterator[int]:
    return (position for position, bit in enumerate(reversed(bin(mask))) if bit == "1")


@cache
def _name_endings(name: str, longest: bool = False) -> frozenset[str]:
    """Return the names in a TFLite list such as 'a/Relu;a/Conv2D', and unless `longest`, each without its scopes."""
    endings: set[str] = set()
    for each in name.split(";"):
        scopes = each.removesuffix(":0").split("/")
        endings.update("/".join(scopes[start:]) for start in range(1 if longest else len(scopes)))
    return frozenset(endings)


def _nearest_candidates(reference: Sequence[Tensor], other: Sequence[Tensor]) -> list[list[_PairCandidate]]:
    """For each of `other`, list the reference tensors of the same size, nearest first, each in its best layout."""
    candidates: list[list[_PairCandidate]] = [[] for _ in other]
    other_groups = _by_shape(other)
    for shape, reference_positions in _by_shape(reference).items():
        indices = _sample_indices(shape)
        samples = None
        for other_shape, positions in other_groups.items():
            orders = axis_orders(other_shape, shape)
            if not orders:
                continue
            if samples is None:
                samples = _samples([reference[each] for each in reference_positions], indices, shape, ())
            tensors = [other[each] for each in positions]
            distances = np.stack([_distances(_samples(tensors, indices, shape, order), samples) for order in orders])
            best_orders = (distances <= distances.min(axis=0) + 1e-7).argmax(axis=0).tolist()
            for position, nearest, best in zip(positions, distances.min(axis=0).tolist(), best_orders, strict=True):
                candidates[position] += map(
                    _PairCandidate, nearest, reference_positions, [orders[each] for each in best]
                )
    return [sorted(each) for each in candidates]


def _by_shape(tensors: Sequence[Tensor]) -> dict[tuple[int, ...], list[int]]:
    groups = defaultdict(list)
    for position, tensor in enumerate(tensors):
        if tensor.array.size:
            groups[long_axes(tensor.shape)].append(position)
    return groups


def _sample_indices(shape: tuple[int, ...]) -> Array:
    """Return the flat indices of the elements that stand for a tensor of this shape."""
    size = math.prod(shape)
    return np.arange(size) if size <= _SAMPLE_SIZE else np.random.default_rng(0).integers(0, size, _SAMPLE_SIZE)


def _samples(tensors: Sequence[Tensor], indices: Array, shape: tuple[int, ...], order: AxisOrder) -> Array:
    """Return a row for each tensor, with the elements that lie at `indices` once it is rearranged to `shape`."""
    if not order:
        return np.stack([without_masks(tensor.array.reshape(-1)[indices]) for tensor in tensors])
    coordinates = np.unravel_index(indices, shape)
    return np.stack([without_masks(tensor.array.squeeze().transpose(order)[coordinates]) for tensor in tensors])


def _distances(rows: Array, columns: Array) -> Array:
    """Return `layouts.distance` between each sample in `rows` and each in `columns`."""
    row_squares, column_squares = np.square(rows).sum(axis=1)[:, None], np.square(columns).sum(axis=1)
    differences = np.maximum(row_squares + column_squares - 2 * rows @ columns.T, 0)
    distances: Array = np.sqrt(differences / np.maximum(np.maximum(row_squares, column_squares), 1e-300))
    return distances
