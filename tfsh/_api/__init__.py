"""The Python API: the commands' own tasks, with arrays in place of words."""

from tfsh._api.opening import open
from tfsh._api.partial import PartialRun
from tfsh._api.session import Session

__all__ = ["PartialRun", "Session", "open"]
