"""Compare the inner tensors of two runners by value, over one run or many, and report where faults enter."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

from tfsh._tasks.diff.by_value.faults import PairedFlows, own_results, pair_flows
from tfsh._tasks.diff.by_value.flow import FlowTensor, RunDataFlow, SavedDataFlow
from tfsh._tasks.diff.by_value.measures import ErrorSums, FaultKind
from tfsh._tasks.diff.by_value.tensorflow_flow import TensorFlowDataFlow
from tfsh._tasks.diff.by_value.weights import find_wrong_weight
from tfsh._tasks.diff.documents import JsonNumber, PairingSummary, TensorErrors
from tfsh._tasks.diff.errors import ErrorAccumulator, json_number
from tfsh._tasks.diff.options import ComparisonOptions
from tfsh._tasks.diff.pair import RunnerPair
from tfsh._tasks.runners.converted_runner import ConvertedInspectedRun
from tfsh._tasks.runners.runner import InspectedRun
from tfsh._tasks.runners.saved_runner import SavedInspectedRun
from tfsh._tasks.runners.tensorflow_inspection import TensorFlowInspectedRun
from tfsh._values.layouts import axis_orders, nearest_order
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    from tfsh._tasks.batches.batch import FeedBatch

_MAX_ELEMENTS = 1 << 26  # of the reference's tensors in one run, where the rows can be split


class ValueFindings(NamedTuple):
    """The result of pairing inner tensors by value."""

    layers: list[TensorErrors]
    faults: list[TensorErrors]  # in the order of the flow
    summary: PairingSummary


def _data_flow(run: InspectedRun) -> RunDataFlow | None:
    if isinstance(run, ConvertedInspectedRun):
        from tfsh._tasks.diff.by_value.converted_flow import ConvertedDataFlow

        return ConvertedDataFlow(run)
    if isinstance(run, SavedInspectedRun):
        return SavedDataFlow(run.outputs())
    return TensorFlowDataFlow(run) if isinstance(run, TensorFlowInspectedRun) else None


def _rank_as_reference(flow: RunDataFlow) -> tuple[bool, bool, bool]:
    """Return a sort key that prefers TensorFlow, then any model to a file of tensors, and then floats to integers."""
    return flow.can_recompute, not isinstance(flow, SavedDataFlow), not any(each.quantized for each in flow.tensors)


class ValueComparison:
    """The errors of the inner tensors over the runs that are added. The first of them decides the pairs.

    The reference is the TensorFlow model, whichever side it is on, or else the one that is not quantized, or the first.
    """

    def __init__(self, pair: RunnerPair, options: ComparisonOptions) -> None:
        self._pair = pair
        self._options = options
        self._first: PairedFlows | None = None
        self._statistics: dict[int, ErrorAccumulator] = {}
        self._total: dict[int, ErrorSums] = {}
        self._own: dict[int, ErrorSums] = {}  # empty if the reference's ops cannot be run alone
        self._wrong_weights: dict[int, TensorErrors] = {}
        self._has_own_errors = False  # they are measured only if some pair is further apart than rounding
        self._rows_per_run = 1

    def add_batch(self, batch: FeedBatch) -> None:
        """Run both models on a batch, in parts that are small enough for all their tensors to fit in memory."""
        start = 0
        while start < len(batch):
            can_split = batch.can_split and batch.slice(0, 1).padded_size == 1
            part = batch.slice(start, start + self._rows_per_run) if can_split else batch
            with self._pair.runs(part.feeds) as (run_a, run_b):
                self.add(run_a, run_b, part)
            start += len(part)

    def add(self, run_a: InspectedRun, run_b: InspectedRun, batch: FeedBatch | None = None) -> None:
        """Add one run of each model, on the rows of `batch` if there is a data set."""
        a, b = self._pair.executor.call_both(lambda: _data_flow(run_a), lambda: _data_flow(run_b))
        if a is None or b is None:
            return
        is_reversed = _rank_as_reference(b) > _rank_as_reference(a)
        reference, other = (b, a) if is_reversed else (a, b)
        if self._first is None:
            paired, own_values = pair_flows(reference, other, self._ports(a, b, is_reversed=is_reversed))
            self._first = paired
            self._total = paired.empty_sums()
            self._own = {} if own_values is None else paired.empty_sums()
            elements_per_row = sum(value.array.size for value in reference.values) / (batch.padded_size if batch else 1)
            self._rows_per_run = max(int(_MAX_ELEMENTS / max(elements_per_row, 1)), 1)
        else:
            paired = self._with_first_pairs(reference, other)
            own_values = own_results(paired)
        paired.add_errors(self._total, reference.values)
        if own_values is not None:
            self._has_own_errors |= own_values is not reference.values
            paired.add_errors(self._own, own_values)
        faults = self._faults()
        for position in paired.matches if self._options.layers else faults:
            self._add_statistics(position, reference.values[position], paired.other_values[position], batch)
        for position, kind in faults.items():
            if kind == "unexplained" and position in paired.matches and position not in self._wrong_weights:
                self._wrong_weights[position] = _wrong_weight(paired, position)

    def findings(self) -> ValueFindings | None:
        """Return what the runs so far show, or None if a runner could not show its inner tensors."""
        paired = self._first
        if paired is None:
            return None
        kinds = self._faults()
        layers = [self._layer(paired, position, is_fault=position in kinds) for position in sorted(self._statistics)]
        faults = [self._fault(paired, position, kind) for position, kind in kinds.items()]
        summary = PairingSummary(
            paired=len(paired.matches),
            tensors=len(paired.reference.tensors),
            other_tensors=len(paired.other.tensors),
            has_own_errors=self._has_own_errors,
            quantized=any(tensor.quantized for tensor in paired.other.tensors),
        )
        return ValueFindings(layers, faults, summary)

    def _ports(self, a: RunDataFlow, b: RunDataFlow, *, is_reversed: bool) -> dict[int, int]:
        """Map the positions of the other run's inputs and outputs to those of the reference's."""
        names = [*self._pair.inputs.items(), *self._pair.outputs.items()]
        if isinstance(b, SavedDataFlow):  # a file may hold the inputs too
            names += [(name, name) for name in self._pair.a.inputs]
        positions = [(a.ports[x], b.ports[y]) for x, y in names if x in a.ports and y in b.ports]
        return dict(positions) if is_reversed else {in_b: in_a for in_a, in_b in positions}

    def _with_first_pairs(self, reference: RunDataFlow, other: RunDataFlow) -> PairedFlows:
        """Pair a later run as the first was. Its batch size may differ, and with it the axes of size 1."""
        assert self._first is not None
        if (reference.tensors, other.tensors) != (self._first.reference.tensors, self._first.other.tensors):
            self._pair.note_once(
                "the inner tensors of some rows were not compared, as they differ from the first row's"
            )
            return PairedFlows(reference, other, {})
        matches = {}
        for position, match in self._first.matches.items():
            expected, actual = reference.values[position], other.values[match.position]
            orders = axis_orders(actual.shape, expected.shape)
            if orders and actual.shape != self._first.other.values[match.position].shape:
                matches[position] = match._replace(order=nearest_order(expected.array, actual.array, orders))
            elif match.order in orders:
                matches[position] = match
        return PairedFlows(reference, other, matches)

    def _faults(self) -> dict[int, FaultKind]:
        assert self._first is not None
        return self._first.faults(self._own) if self._own else self._first.sudden_errors(self._total)

    def _add_statistics(self, position: int, expected: Tensor, actual: Tensor, batch: FeedBatch | None) -> None:
        if position not in self._statistics:
            self._statistics[position] = ErrorAccumulator(self._options.tolerance_for(expected), percentile=False)
        if batch is None or expected.shape[:1] != (batch.padded_size,):
            self._statistics[position].add(expected, actual, None)
        else:
            expected, actual = (each.rows(slice(len(batch))) for each in (expected, actual))
            self._statistics[position].add(expected, actual, batch.row_numbers)

    def _layer(self, paired: PairedFlows, position: int, *, is_fault: bool) -> TensorErrors:
        other = paired.other.tensors[paired.matches[position].position]
        layer = cast(TensorErrors, {**paired.reference.identify(position), **self._statistics[position].document()})
        layer["other_tensor"] = paired.other.identify(paired.matches[position].position)["tensor"]
        layer["other_op"] = other.op
        layer["error"] = json_number(self._total[position].relative)
        layer["snr_db"] = _decibels(self._total[position].signal_to_noise)
        if self._has_own_errors:
            layer["own_error"] = json_number(self._own[position].relative)
        layer["fault"] = is_fault
        return layer

    def _fault(self, paired: PairedFlows, position: int, kind: FaultKind) -> TensorErrors:
        """Describe a fault under the name of the op that is most likely behind it, among those that were fused."""
        fault = self._layer(paired, position, is_fault=True)
        segment, other_segment = paired.segments(position)
        fault["ops"] = [paired.reference.tensors[each].name for each in segment]
        fault["other_ops"] = [paired.other.tensors[each].op for each in other_segment]
        fault["seen_at"] = fault["name"]
        sums = (self._own or self._total)[position]
        if kind == "unexplained" and not paired.reference.tensors[position].inputs:
            fault["cause"] = "input"
            fault["values_range"] = _extremes(paired.reference.values[position])
            fault["range"] = _extremes(paired.other_values[position])
        elif kind == "unexplained":
            fault.update(
                self._wrong_weights.get(position)
                or _main_op(paired.reference, segment, paired.other.tensors[other_segment[-1]])
            )
        elif sums.quantized is not None:
            fault["cause"] = kind
            fault["range"] = [sums.quantized.low, sums.quantized.high]
            fault["values_range"] = [json_number(sums.low), json_number(sums.high)]
            fault["clipped_share"] = sums.clipped_count / sums.count
            fault["levels_used"], fault["levels"] = sums.levels
        return fault


def _wrong_weight(paired: PairedFlows, position: int) -> TensorErrors:
    """Return the fields of a fault that a wrong weight causes. They are empty if no weight is known to differ."""
    segment, other_segment = paired.segments(position)
    other_weights = paired.other.weights(other_segment)
    wrong = find_wrong_weight(paired.reference.weights(segment), other_weights) if other_weights else None
    if wrong is None:
        return cast(TensorErrors, {})
    fields: Mapping[str, object] = {
        **paired.reference.identify(wrong.reference.position),
        "cause": "weight",
        "weight": wrong.reference.name,
        "other_weight": wrong.other.name,
        "weight_error": wrong.distance,
    }
    return cast(TensorErrors, fields)


def _main_op(reference: RunDataFlow, segment: list[int], other: FlowTensor) -> TensorErrors:
    """Name the op of a segment that the other model's op stands for: a loop, one of a like type, or the last."""
    tensors = reference.tensors
    alike = [each for each in segment if other.op and _plain_type(other.op) in _plain_type(tensors[each].op)]
    products = [each for each in segment if tensors[each].is_matrix_product and other.is_matrix_product]
    return cast(
        TensorErrors, reference.identify_loop(segment) or reference.identify((products or alike or segment)[-1])
    )


def _extremes(tensor: Tensor) -> list[JsonNumber]:
    return [json_number(float(tensor.array.min())), json_number(float(tensor.array.max()))]


def _plain_type(op: str) -> str:
    return re.sub(r"_|\dd$", "", op.lower())


def _decibels(value: float) -> JsonNumber:
    if math.isfinite(value):
        return value
    return "Infinity" if value > 0 else "-Infinity"
