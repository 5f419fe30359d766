"""Set up partial runs (TF_SessionPRun) and run their steps.

Every mistake is caught before it reaches the library, since any failure inside a partial run makes TensorFlow's session
unusable.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfsh._cancel import CancelToken
from tfsh._errors import Error, InputError, StatusError, listed
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.graph import TensorRef
from tfsh._library import failures, native
from tfsh._library.worker_client import PendingCall
from tfsh._model.names import NameResolver, Role
from tfsh._model.resolve.run import ResolvedRun
from tfsh._runtime.session.plan import RunPlan
from tfsh._runtime.session.session import GraphSession, pairs
from tfsh._runtime.session.step import ON_CALLING_THREAD
from tfsh._text import quoted

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


class PartialRunFailed(StatusError):
    """A failure in a partial run, after which the session has to be replaced."""


class _HealthCheck:
    """A run of a NoOp, which tests the session: it is refused once a partial run has failed."""

    def __init__(self, session: GraphSession) -> None:
        builder = GraphBuilder(session.scope())
        no_op = builder.group(())
        session.extend(builder.new_nodes, dry_run=False)
        self._worker = session.worker
        self._arguments = session.number, session.prepare([], [], [no_op.node]), ON_CALLING_THREAD

    def passes(self, cancel: CancelToken) -> bool:
        """Return whether the session still accepts runs."""
        try:
            self._worker.fetch(native.sessions.run, *self._arguments, tensors=(), cancel=cancel)
        except StatusError as error:
            return error.code != "CANCELLED"
        return True


class SessionPartialRun:
    """One partial run in a session, and a record of what has been fed and fetched so far."""

    def __init__(
        self,
        session: GraphSession,
        names: NameResolver,
        fetches: Sequence[str],
        feeds: Sequence[str] | None,
        targets: Sequence[str],
    ) -> None:
        """Set up the run. If `feeds` is None, they are the placeholders that the fetches and targets need."""
        if feeds is None:
            fetches = fetches if fetches or targets else list(names.outputs)
            feeds = ResolvedRun(names, fetches, [], targets).missing_placeholders
        resolved = ResolvedRun(names, fetches, feeds, targets)
        resolved.refuse_missing(lambda missing: f"declare them all: --feeds {quoted(','.join([*feeds, *missing]))}")
        for name, ref in resolved.fetches.items():
            if ref in resolved.feeds.values():
                raise InputError(f"{name} is both fed and fetched, which a partial run cannot do")
        if session.config.graph_options.place_pruned_graph:
            raise InputError(
                "partial runs do not work with place_pruned_graph", "load the model without it in --config"
            )
        self.plan = plan = RunPlan(session, resolved)
        self.session = session
        self.targets = list(targets)
        self.fed: set[str] = set()
        self.fetched: set[str] = set()
        self.needs = {name: self._required_feeds(resolved.fetches[name]) for name in plan.fetches}
        self._lock = threading.Lock()
        self._in_flight: tuple[PendingCall, list[TensorRef]] | None = None
        self._arrived: dict[TensorRef, Tensor] = {}
        session.policy.check_run(list(plan.feeds.values()), list(plan.fetches.values()), plan.targets)
        session.used = True
        if not session.target:  # on a server, a failure ends only its own run
            session.health_check = session.keep(_HealthCheck, lambda: _HealthCheck(session)).passes
        session.queue_activity.join(plan.queue_uses)
        wanted = pairs(dict.fromkeys(plan.fetches.values()))
        try:
            self._handle = session.call(
                native.sessions.partial_setup, session.number, pairs(plan.feeds.values()), wanted, plan.targets
            )
        except Error:
            session.queue_activity.leave(plan.queue_uses)
            raise

    def _required_feeds(self, fetch: TensorRef) -> list[str]:
        """Return the feeds that the library requires for `fetch`. Its search does not stop at a fed tensor."""
        resolved = self.plan.resolved
        upstream = {ref for name in resolved.graph.needed([fetch]) for ref in resolved.graph.inputs(name)}
        return [name for name, ref in resolved.feeds.items() if ref in upstream]

    @property
    def pending_feeds(self) -> list[str]:
        """The declared feeds that have not been fed yet."""
        return [name for name in self.plan.feeds if name not in self.fed]

    @property
    def waiting(self) -> dict[str, list[str]]:
        """For each fetch not yet fetched, the feeds that it waits for."""
        return {
            name: [feed for feed in feeds if feed not in self.fed]
            for name, feeds in self.needs.items()
            if name not in self.fetched
        }

    @property
    def busy(self) -> bool:
        """Whether a cancelled step is still computing."""
        return self._in_flight is not None and not self._in_flight[0].done()

    @property
    def finished(self) -> bool:
        """Whether everything has been fed and fetched."""
        return not (self.pending_feeds or self.waiting or self._in_flight)

    def declared_name(self, name: str, role: Role) -> str:
        """Return the name under which the setup declared the tensor `name`."""
        resolved = self.plan.resolved
        declared = resolved.feeds if role == "feed" else {key: resolved.fetches[key] for key in self.plan.fetches}
        if name in declared:
            return name
        ref = resolved.names.tensor(name, role)
        ref = resolved.names.flat.inlined_ref(ref) if resolved.flattened else ref
        for key, each in declared.items():
            if each == ref:
                return key
        plural = "feeds" if role == "feed" else "fetches"
        raise InputError(
            f"{name} is not among the {plural} of this partial run", f"its {plural}: {listed(declared) or 'none'}"
        )

    def step(self, values: Mapping[str, Tensor], fetches: Sequence[str], cancel: CancelToken) -> dict[str, Tensor]:
        """Feed `values`, which must conform to `plan.feed_specs`, and return `fetches` by the names given."""
        with cancel.holding(self._lock), cancel:
            feeds = {self.declared_name(name, "feed"): value for name, value in values.items()}
            wanted = {name: self.declared_name(name, "fetch") for name in fetches}
            if len(feeds) < len(values):
                raise InputError("one tensor is fed under two names")
            self._check(list(feeds), list(wanted.values()))
            self._collect(cancel)
            refs = [
                ref
                for ref in dict.fromkeys(self.plan.fetches[key] for key in wanted.values())
                if ref not in self._arrived
            ]
            if feeds or refs:
                fed = pairs(self.plan.feeds[name] for name in feeds)
                arguments = (self.session.number, self._handle, fed, pairs(refs))
                self._in_flight = (
                    self.session.worker.start(native.sessions.partial_step, *arguments, tensors=list(feeds.values())),
                    refs,
                )
                self.fed.update(feeds)
                try:
                    self._collect(cancel)
                except InputError:
                    self.fed.difference_update(feeds)
                    raise
            results = {name: self._arrived[self.plan.fetches[key]] for name, key in wanted.items()}
            self.fetched.update(wanted.values())
            return results

    def _check(self, feeds: list[str], fetches: list[str]) -> None:
        """Raise if a step repeats a feed or a fetch, or asks for a fetch whose feeds are missing."""
        if repeated := [name for name in feeds if name in self.fed]:
            raise InputError(
                f"{listed(repeated)} has been fed already", f"still to feed: {listed(self.pending_feeds) or 'nothing'}"
            )
        if repeated := [name for name in fetches if name in self.fetched]:
            raise InputError(
                f"{listed(repeated)} has been fetched already", f"still to fetch: {listed(self.waiting) or 'nothing'}"
            )
        for name in fetches:
            if missing_feeds := [feed for feed in self.needs[name] if feed not in self.fed and feed not in feeds]:
                samples = " ".join(f"{quoted(feed)}=..." for feed in missing_feeds)
                raise InputError(
                    f"{name} waits for {listed(missing_feeds)}", f"nothing was fed by this step; add: {samples}"
                )

    def _collect(self, cancel: CancelToken) -> None:
        """Wait for the step in flight and keep its results.

        A step cannot be aborted, so the results of a cancelled one are collected by the next.
        """
        if self._in_flight is None:
            return
        call, refs = self._in_flight
        try:
            call.wait(cancel)
        except Error as reason:
            reason.hint = "the step goes on, with its feeds; ask for its fetches again to get them"
            raise
        self._in_flight = None
        try:
            self._arrived.update(zip(refs, call.result()[1], strict=True))
        except failures.StepRefused as error:
            hint = None
            if self.session.link and isinstance(error, failures.MissingFeeds):
                hint = "nothing was fed; a server may want more feeds than a fetch needs, so give those first"
            raise InputError(error.message, hint) from None
        except failures.CauseHidden as error:
            message = "an op of the partial run failed, and TensorFlow does not say which"
            raise PartialRunFailed(message, "`run` with the same feeds shows the real error", code=error.code) from None
        except failures.ReportedStatus as error:
            explained = self.session.explain(error)
            raise PartialRunFailed(explained.message, explained.hint, code=error.code) from None

    def close(self, ended: bool = False) -> None:
        """Release the run's queues if it finished, or if its session has `ended`.

        TensorFlow cannot cancel a partial run, so otherwise they still count as in use.
        """
        if ended or self.finished:
            self.session.queue_activity.leave(self.plan.queue_uses)
