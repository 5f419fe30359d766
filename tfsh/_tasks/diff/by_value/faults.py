"""Find each op's own error, by giving the reference model's op the inputs that the other model's op had."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from tfsh._tasks.diff.by_value.flow import RunDataFlow
from tfsh._tasks.diff.by_value.measures import ErrorSums, FaultKind
from tfsh._tasks.diff.by_value.pairing import TensorMatch, ValuePairing
from tfsh._values.layouts import comparable, like, sum_of_squares
from tfsh._values.tensor import Tensor

_MAX_PAIRING_ROUNDS = 8
_MAX_MOVES = 10  # how many other tensors to try for one pair
_SUMMING_OP = re.compile(r"mean|sum|avgpool|sub|add", re.IGNORECASE)
_SUDDEN_GROWTH = 4  # without own errors, an op is at fault if its error is this many times that of its inputs


class PairedFlows:
    """Two runs with their tensors matched. Positions are those of the reference, unless they say otherwise."""

    def __init__(self, reference: RunDataFlow, other: RunDataFlow, matches: dict[int, TensorMatch]) -> None:
        self.reference = reference
        self.other = other
        self.matches = matches
        self.other_values = {
            position: like(reference.values[position], other.values[match.position], match.order)
            for position, match in matches.items()
        }
        self._paired_in_other = {match.position for match in matches.values()}

    def segments(self, position: int) -> tuple[list[int], list[int]]:
        """Return the tensors of each run that lie between the previous pairs and this one, which is included."""
        in_other = self.other.segment(self.matches[position].position, self._paired_in_other)[0]
        return self.reference.segment(position, self.matches)[0], in_other

    def noise(self, position: int) -> float:
        """Return the relative error that the precision of the ops which lead to a pair allows."""
        in_reference, in_other = self.segments(position)
        tensors = [
            *(self.reference.tensors[each] for each in in_reference),
            *(self.other.tensors[each] for each in in_other),
        ]
        sources = self.reference.segment(position, self.matches)[1]
        is_exact = all(self.reference.values[each].dtype.kind != "float" for each in [*sources, *in_reference])
        return 0.0 if is_exact else max(tensor.noise for tensor in tensors)

    def empty_sums(self) -> dict[int, ErrorSums]:
        """Return sums for each pair, to which no run has been added."""
        return {
            position: ErrorSums(self.other.tensors[match.position].quantized)
            for position, match in self.matches.items()
        }

    def add_errors(self, sums: Mapping[int, ErrorSums], expected: Sequence[Tensor]) -> None:
        """Add each pair's error against the reference values `expected`."""
        powers: dict[int, float] = {}
        for position, actual in self.other_values.items():
            if actual.dtype.kind == "float":
                powers[position] = sum_of_squares(comparable(actual.array, actual.array)[0]) / actual.array.size
            if position in sums and expected[position].shape == actual.shape:
                sources = self.reference.segment(position, self.matches)[1]
                input_power = max((powers.get(each, 0.0) for each in sources), default=0.0)
                sums[position].add(expected[position], actual, self.reference.values[position], input_power)

    def errors(self, expected: Sequence[Tensor]) -> dict[int, ErrorSums]:
        """Return each pair's error against the reference values `expected`."""
        sums = self.empty_sums()
        self.add_errors(sums, expected)
        return sums

    def faults(self, sums: Mapping[int, ErrorSums]) -> dict[int, FaultKind]:
        """Return the pairs whose error rounding does not explain."""
        found = {}
        only_noise: set[int] = set()  # such as the mean of centred values, and whatever is computed from that alone
        for position, each in sums.items():
            sources = self.reference.segment(position, self.matches)[1]
            is_sum = _SUMMING_OP.search(self.reference.tensors[position].op) and not self._has_matrix_product(position)
            if (is_sum and each.cancels_out) or (sources and only_noise.issuperset(sources)):
                only_noise.add(position)
            elif kind := each.fault(self.noise(position)):
                found[position] = kind
        return found

    def _has_matrix_product(self, position: int) -> bool:
        segment = self.reference.segment(position, self.matches)[0]
        return any(self.reference.tensors[each].is_matrix_product for each in segment)

    def recomputed(self, without: Collection[int] = ()) -> list[Tensor] | None:
        """Return what each reference op gives from the other run's tensors, except those at `without`."""
        return self.reference.recompute(
            {each: value for each, value in self.other_values.items() if each not in without}
        )

    def sudden_errors(self, total: Mapping[int, ErrorSums]) -> dict[int, FaultKind]:
        """Find faults without own errors: the pairs where the error grows suddenly, and does not vanish again."""
        found: dict[int, FaultKind] = {}
        for position, kind in self.faults(total).items():
            sources = self.reference.segment(position, self.matches)[1]
            inherited = max((total[each].relative for each in sources), default=0.0)
            later = [total[each].relative for each in self.reference.next_paired(position, self.matches)]
            persists = not later or max(later) > max(2 * inherited, total[position].relative / 100)
            if total[position].relative > _SUDDEN_GROWTH * inherited and persists:
                found[position] = kind
        return found


def pair_flows(
    reference: RunDataFlow, other: RunDataFlow, ports: Mapping[int, int]
) -> tuple[PairedFlows, list[Tensor] | None]:
    """Pair two runs, and return the pairs with what each reference op gives from the other run's inputs.

    `ports` maps the other run's inputs and outputs to the reference's. Values are far apart after a fault, so doubtful
    pairs are made again from values that the fault has not reached.
    """
    paired = PairedFlows(reference, other, ValuePairing(reference, other, reference.values).matches(ports))
    own_values = own_results(paired)
    excluded: set[int] = set()  # the other run's tensors that have turned out to have no counterpart
    confirmed = {position for position in ports.values() if not reference.tensors[position].inputs}
    for _ in range(_MAX_PAIRING_ROUNDS):
        if own_values is None:
            break
        own = paired.errors(own_values)
        suspects = {position for position, kind in paired.faults(own).items() if kind == "unexplained"} - confirmed
        if not suspects:
            break
        improved = _paired_again(paired, ports, suspects, own, excluded)
        if improved.matches == paired.matches:
            improved, moved = _with_a_pair_moved(paired, ports, suspects, own, excluded)
            confirmed.update(moved)  # or the next round would move it back
        if improved is not paired:
            paired, own_values = improved, improved.recomputed()
            continue
        # In a run of suspects the first is a fault. Its value is now used, so that those after it can be judged.
        leading = {each for each in suspects if suspects.isdisjoint(reference.segment(each, paired.matches)[1])}
        if leading == suspects:
            break
        confirmed |= leading
    return paired, own_values


def _paired_again(
    paired: PairedFlows, ports: Mapping[int, int], suspects: set[int], own: Mapping[int, ErrorSums], excluded: set[int]
) -> PairedFlows:
    """Pair the suspects anew, against what the reference computes from the other pairs. False pairs join `excluded`."""
    values = paired.recomputed(without=suspects) or paired.reference.values
    false_pairs = _false_pairs(paired, suspects.difference(ports.values()), own, paired.errors(values))
    excluded.update(paired.matches[position].position for position in false_pairs)
    kept = {position: match for position, match in paired.matches.items() if position not in suspects}
    known = {**ports, **{match.position: position for position, match in kept.items()}}
    matches = ValuePairing(paired.reference, paired.other, values).matches(known, excluded)
    return PairedFlows(paired.reference, paired.other, {each: kept.get(each, matches[each]) for each in matches})


def _with_a_pair_moved(
    paired: PairedFlows, ports: Mapping[int, int], suspects: set[int], own: Mapping[int, ErrorSums], excluded: set[int]
) -> tuple[PairedFlows, list[int]]:
    """Move the first of a run of faults to a nearby tensor, if fewer faults then remain. Also return its new position.

    The result of a wrong activation may be nearest to a tensor inside or after the right one, and the next ops then
    seem wrong too.
    """
    reference = paired.reference
    for position in sorted(suspects.difference(ports.values())):
        has_earlier_suspect = not suspects.isdisjoint(reference.segment(position, paired.matches)[1])
        followers = _before_next_product(reference, position)
        if has_earlier_suspect or not any(reference.next_paired(each, paired.matches) & suspects for each in followers):
            continue
        doubtful = suspects.union(followers).difference(ports.values())
        kept = {each: match for each, match in paired.matches.items() if each not in doubtful}
        nearby = {*reference.segment(position, kept)[0], *followers}.difference(kept, [position])
        alike = [each for each in nearby if reference.values[each].shape == reference.values[position].shape]
        nearest = sorted(alike, key=lambda each: abs(each - position))[:_MAX_MOVES]
        improvements = []
        for candidate in nearest:
            trial = _completed(paired, {**kept, candidate: paired.matches[position]}, excluded)
            fault_count = len(trial.faults(trial.errors(trial.recomputed() or reference.values)))
            if fault_count < len(paired.faults(own)) and len(trial.matches) >= len(paired.matches):
                improvements.append((fault_count, -len(trial.matches), candidate, trial))
        if improvements:
            *_, best_candidate, best_trial = min(improvements)
            return best_trial, [best_candidate]
    return paired, []


def _before_next_product(flow: RunDataFlow, position: int) -> list[int]:
    """Return `position`, and the tensors that are computed from it without another matrix product."""
    later = range(position + 1, len(flow.tensors))
    descendants, depth = flow.descendants[position], flow.depths[position]
    return [position, *(each for each in later if descendants >> each & 1 and flow.depths[each] == depth)]


def _completed(paired: PairedFlows, matches: dict[int, TensorMatch], excluded: set[int]) -> PairedFlows:
    """Pair the tensors that `matches` leave, against what the reference computes from those matches."""
    reference, other = paired.reference, paired.other
    values = PairedFlows(reference, other, matches).recomputed() or reference.values
    known = {match.position: position for position, match in matches.items()}
    found = ValuePairing(reference, other, values).matches(known, excluded)
    return PairedFlows(reference, other, {each: matches.get(each, found[each]) for each in found})


def own_results(paired: PairedFlows) -> list[Tensor] | None:
    """Return what each reference op gives from the other run's inputs.

    If those are all within rounding of its own, its own results serve, and no run is needed.
    """
    if not paired.reference.can_recompute:
        return None
    total = paired.errors(paired.reference.values)
    is_quantized = any(each.quantized for each in total.values())
    return paired.recomputed() if is_quantized or paired.faults(total) else paired.reference.values


def _false_pairs(
    paired: PairedFlows, suspects: set[int], own: Mapping[int, ErrorSums], unsubstituted: Mapping[int, ErrorSums]
) -> set[int]:
    """Find the suspects that only resemble each other, as when the converter has split an op in two.

    What follows such a pair is right without its value, and no better with it. `unsubstituted` are the errors when the
    values of the suspects are not used.
    """
    still_wrong = paired.faults(unsubstituted)
    remaining = set(paired.matches)

    def is_unaffected(position: int) -> bool:
        limit = max(1.5 * own[position].relative, paired.noise(position) / 10)
        return position not in still_wrong and unsubstituted[position].relative <= limit

    for position in sorted(suspects, reverse=True):
        following = paired.reference.next_paired(position, remaining)
        if following and all(map(is_unaffected, following)):
            remaining.remove(position)
    return set(paired.matches) - remaining
