"""What earlier commands leave for later ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tfsh._runtime.session.tracing import Recording
    from tfsh._values.tensor import Tensor


class LastFeeds(NamedTuple):
    path: str = ""  # of the model
    signature: str | None = None
    feeds: Mapping[str, Tensor] = {}


class Recent:
    """Clients in the foreground share one. A job has its own, which `wait` hands over.

    It is plain data, so it outlives the session and the model.
    """

    def __init__(self, inherited: Recent | None = None) -> None:
        self._inherited = inherited.results if inherited else {}
        self.results: Mapping[str, Tensor] = self._inherited  # what $_ stands for
        self.feeds = LastFeeds()  # of the latest run, for `pt`
        self.trace: Recording | None = None

    def hand_over(self, heir: Recent) -> None:
        """Give `heir` the results and the trace that were made here."""
        if self.results is not self._inherited:
            heir.results = self.results
        if self.trace is not None:
            heir.trace = self.trace
