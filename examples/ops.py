"""A Python plugin with the two ops that sensor.pbtxt needs: tfsh run sensor.pbtxt x=[1,50] --plugin ops.py"""

import numpy as np


class Limit:
    """Clips a tensor, and counts the values that it changed."""

    inputs = ("x: T",)
    outputs = ("y: T", "changed: int64")
    attrs = ("T: {float, double}", "most: float = 1.0")

    def __init__(self, attrs):
        self.most = attrs["most"]

    def compute(self, x):
        if np.isnan(x).any():
            raise ValueError("x holds NaN")
        return np.clip(x, -self.most, self.most), np.count_nonzero(abs(x) > self.most)


class RunningMean:
    """The mean of all that its node has been given."""

    inputs = ("x: float",)
    outputs = ("mean: float",)

    def __init__(self, attrs):
        self.total, self.count = 0.0, 0

    def compute(self, x):
        self.total, self.count = self.total + x, self.count + 1
        return self.total / self.count


OPS = {"Limit": Limit, "RunningMean": RunningMean}
