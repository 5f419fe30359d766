"""Measure the error of one tensor of a pair, and judge whether rounding explains it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfsh._tasks.diff.by_value.flow import QUANTIZED_NOISE, QuantizedRange
from tfsh._values.layouts import comparable, sum_of_squares
from tfsh._values.tensor import Tensor

FaultKind = Literal["clipped", "few levels", "unexplained"]

_MAX_CLIPPING_ERROR = 0.1  # relative; data beyond what calibration saw is always clipped a little
_MAX_ROUNDING_ERROR = 0.04  # relative, for a tensor that uses few levels
_FEW_LEVELS_SHARE = 1 / 8  # of the range
# A result near zero, such as the mean of centred values, keeps the absolute rounding error of its inputs.
_INHERITED_ROUNDING = 0.02  # times the op's relative noise
_QUANTIZED_INPUT_ERROR = 0.01  # relative


@dataclass
class ErrorSums:
    """The sums of squares that describe a tensor's error, over any number of runs."""

    quantized: QuantizedRange | None = None
    count: int = 0
    signal: float = 0.0  # of the expected values
    error: float = 0.0
    inputs: float = 0.0  # the mean square of the op's inputs, once for each element
    clipping: float = 0.0  # the error that clipping the expected values to the quantized range gives
    residual: float = 0.0  # the error against those clipped values
    clipped_count: int = 0
    original_signal: float = 0.0  # of the reference model's own values, which have inherited no error
    original_clipping: float = 0.0  # the error that clipping those gives
    low: float = 0.0  # the extremes of the expected values; a quantized range always includes 0
    high: float = 0.0

    def add(self, expected: Tensor, actual: Tensor, original: Tensor, input_power: float) -> None:
        """Add one run's values.

        `original` is from the reference model's own run, and `input_power` is the mean square of the op's inputs.
        """
        x, y = comparable(expected.array, actual.array)
        with np.errstate(all="ignore"):
            error = sum_of_squares(y - x)
            self.count += x.size
            self.signal += sum_of_squares(x)
            self.error += error
            self.inputs += input_power * x.size
            held = self.quantized
            if held is None or not x.size:
                self.residual += error
                return
            clipped = np.clip(x, held.low, held.high)
            self.clipping += sum_of_squares(x - clipped)
            self.residual += sum_of_squares(y - clipped)
            self.clipped_count += int(np.count_nonzero(np.abs(x - clipped) > held.step))
            unaffected = comparable(original.array, original.array)[0]
            self.original_signal += sum_of_squares(unaffected)
            self.original_clipping += sum_of_squares(unaffected - np.clip(unaffected, held.low, held.high))
        self.low, self.high = min(self.low, float(x.min())), max(self.high, float(x.max()))

    @property
    def relative(self) -> float:
        """The norm of the error, relative to that of the expected values."""
        return self._relative(self.error)

    @property
    def signal_to_noise(self) -> float:
        """The ratio of the expected values' power to the error's, in decibels."""
        if not 0 < self.relative < math.inf:
            return -math.inf if self.relative else math.inf
        return -20 * math.log10(self.relative)

    @property
    def levels(self) -> tuple[int, int]:
        """How many levels of the quantized range the expected values span, and how many it has."""
        held = self.quantized
        assert held is not None
        spanned = min(self.high, held.high) - max(self.low, held.low)
        return round(spanned / held.step) + 1, round((held.high - held.low) / held.step) + 1

    @property
    def cancels_out(self) -> bool:
        """Whether the values and their error are both below what quantizing the op's inputs may have moved those by."""
        return self.quantized is not None and max(self.signal, self.error) < _QUANTIZED_INPUT_ERROR**2 * self.inputs

    def fault(self, noise: float) -> FaultKind | None:
        """Say what is wrong, or return None if rounding explains the error. `noise` is the relative error to allow."""
        held = self.quantized
        if not math.isfinite(self.error):
            return "unexplained"
        allowed = noise * math.sqrt(self.signal)
        if held is None:
            allowed += noise * _INHERITED_ROUNDING * math.sqrt(self.inputs)
            return "unexplained" if math.sqrt(self.error) > allowed else None
        # Rounding moves a value by at most half a step, and an integer kernel may round more than once.
        if self.residual > max(allowed, QUANTIZED_NOISE * math.sqrt(self.signal)) ** 2 + self.count * held.step**2 / 2:
            return "unexplained"
        if self._relative(self.clipping) > _MAX_CLIPPING_ERROR and self.clipped_count:
            # If the range holds the right values, only an error from earlier ops has pushed these out of it.
            is_too_narrow = self.original_clipping > (_MAX_CLIPPING_ERROR / 2) ** 2 * self.original_signal
            return "clipped" if is_too_narrow else None
        used, available = self.levels
        is_coarse = used < available * _FEW_LEVELS_SHARE and self.relative > _MAX_ROUNDING_ERROR
        return "few levels" if is_coarse and not held.is_fixed else None

    def _relative(self, squares: float) -> float:
        if not squares:
            return 0.0
        return math.sqrt(squares / self.signal) if self.signal and math.isfinite(squares) else math.inf
