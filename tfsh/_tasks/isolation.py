"""Keep a measurement from changing the session's variables, tables, queues and iterators.

Every task that runs the model only to learn about it does so inside `isolated`:

    with isolated(client, request, consume=consume) as measuring:
        prepared = prepare(measuring, request)
        ...

A task that has a second workspace of the same model anyway fills that with `copy_state`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tfsh._cancel import CancelToken
from tfsh._errors import InputError, listed
from tfsh._graph import protos
from tfsh._graph.attrs import text_attr
from tfsh._graph.graph import TensorRef
from tfsh._model.loading import LoadPlan
from tfsh._model.options import LoadOptions
from tfsh._model.resolve.run import ResolvedRun
from tfsh._model.samples import sample_feeds
from tfsh._model.state import mutable_tables, variables
from tfsh._notes import discard, notes_to
from tfsh._runtime.client import Client
from tfsh._runtime.session.table_import import import_table
from tfsh._runtime.session.variables import session_variables
from tfsh._runtime.tables import copy_tables, export_table
from tfsh._tasks.request import RunRequest, resolve_request
from tfsh._tasks.state_use import ElementUse, StateUse, state_use

_WAITS_WHEN_EMPTY = re.compile("Queue|Barrier|Accumulator|Unstage")


class ElementsNeededError(InputError):
    """A measurement would have to use the elements of one of the session's queues or iterators."""

    def __init__(self, message: str, feeds: Sequence[str], *, can_consume: bool) -> None:
        self.feeds = feeds  # NAME=VALUE words that can replace the elements; may be empty
        ways = [f"feed a value instead, as in {' '.join(feeds)}"] if feeds else []
        ways += ["let it take the session's own with --consume"] if can_consume else []
        super().__init__(message, "; or ".join(ways) or None, code="FAILED_PRECONDITION")

    def without_consume(self) -> ElementsNeededError:
        """Return the same error for a command that has no --consume."""
        return ElementsNeededError(self.message, self.feeds, can_consume=False)


@contextmanager
def isolated(
    client: Client,
    run: RunRequest | ResolvedRun,
    *,
    consume: bool = False,
    copies_variables: bool = False,
    options: LoadOptions | None = None,
    on_load: Callable[[Client], object] | None = None,
) -> Iterator[Client]:
    """Yield the client on which to measure `run`, as often as needed. Make plans from that client, inside the block.

    Its session starts with the state of the user's, and runs in the block see each other's changes. It is

    - `client` itself, if the run changes nothing, or if the session is unused and ends with this command;
    - `client` itself, if the run takes elements and `consume` allows it. Variables and tables are put back afterwards;
    - otherwise a client of a second workspace, with copies of the variables and tables.

    Elements cannot be copied. Without `consume`, a run that needs those of a used session, or that would wait for ever
    at an empty queue, raises `ElementsNeededError`.

    `copies_variables` says that the caller writes only to variables of its own, as an `InstrumentedRun` does. With
    `options`, the measurement needs a new session that is loaded with them, whatever the run changes. `on_load` is
    given the client of a second workspace before anything has opened its session.
    """
    resolved = run if isinstance(run, ResolvedRun) else resolve_request(client, run, generate=True).run
    use = state_use(resolved)
    if copies_variables:
        use = use._replace(variables=frozenset())
    if options is None and not use.changes_state:
        yield client
        return
    if options is None and consume and use.elements:
        with _restoring(client, use.variables | use.tables | use.through_iterators):
            client.session().used = True
            yield client
        return
    has_time_limit = isinstance(run, RunRequest) and run.timeout is not None
    _refuse_elements(client, resolved, use, may_wait=has_time_limit, can_consume=options is None)
    if options is None and client.one_shot and not (_is_used(client) or client.options.connect):
        yield client
        client.workspace.reset()  # the rest of this command finds the model as it was loaded
        return
    _refuse_variants(client, use.variables)
    options = options or client.options
    with client.isolated(options=_with_private_state(options) if use.changes_state else options) as other:
        if on_load is not None:
            on_load(other)
        if not _shares_state(other.options):
            copy_state(client, other)
        yield other


def copy_state(client: Client, other: Client) -> None:
    """Give `other`, a second workspace of the same model, the variables and tables of the session of `client`.

    It does nothing where loading gives the same values. Queues and iterators are not copied.
    """
    if not (client.options.init or client.options.connect or _is_used(client)):
        return
    source = client.session()
    with notes_to(discard):  # the user has had the notes about loading this model
        target = other.session()
    source_variables, target_variables = session_variables(source), session_variables(target)
    target_variables.copy_from(
        source_variables, [name for name in source_variables.initialised() if name in target_variables.all]
    )
    copy_tables(source, target, client.cancel)


def _is_used(client: Client) -> bool:
    """Return whether the client has an open session whose state may have changed since loading."""
    session = client.workspace.live_session
    return session is not None and session.used


def _shares_state(options: LoadOptions) -> bool:
    """Return whether the session is on a server, where other clients use the same variables, tables and queues."""
    return options.connect is not None and not options.given_config().isolate_session_state


def _with_private_state(options: LoadOptions) -> LoadOptions:
    """Return the same options, except that a server keeps the session's state apart from that of its other clients."""
    if not _shares_state(options):
        return options
    return options._replace(config=f"{options.config or ''}\nisolate_session_state: true")


def _refuse_variants(client: Client, written: frozenset[str]) -> None:
    """Raise if the run writes a variant variable that may have changed, since such a value cannot be copied."""
    if not (written and (_is_used(client) or client.options.connect)):
        return
    if blocked := [
        name for name, each in variables(client.model).items() if name in written and not each.is_transferable
    ]:
        message = (
            f"measuring would change the variable {listed(blocked, 4)}, which holds a variant and cannot be copied"
        )
        raise InputError(message, "measure in a session of its own, or after `reset`", code="FAILED_PRECONDITION")


@contextmanager
def _restoring(client: Client, names: frozenset[str]) -> Iterator[None]:
    """Save the named variables and tables, and restore them when the block ends."""
    written = sorted(names)
    if not written:
        yield
        return
    session = client.session()
    store = session_variables(session)
    tables = names.intersection(mutable_tables(session.model))
    restorable = tables.union(store.initialised())
    if _shares_state(client.options):
        raise _cannot_consume(written, "which the server's other clients share")
    if blocked := [name for name in written if name not in restorable]:
        raise _cannot_consume(blocked, "which could not be put back")
    values = store.read(sorted(names - tables))
    entries = {name: export_table(session, name, client.cancel) for name in tables}
    try:
        yield
    finally:
        if session is client.workspace.live_session and session.worker.alive:
            fresh_cancel = CancelToken()  # the command's own may have been cancelled
            with fresh_cancel:
                store.write(values, fresh_cancel)
                for name, contents in entries.items():
                    import_table(session, name, contents, fresh_cancel)


def _cannot_consume(written: Sequence[str], reason: str) -> InputError:
    message = f"with --consume the run is made in the session itself, and it writes {listed(written, 4)}, {reason}"
    return InputError(message, "leave out --consume, and feed the elements", code="FAILED_PRECONDITION")


def _refuse_elements(client: Client, run: ResolvedRun, use: StateUse, *, may_wait: bool, can_consume: bool) -> None:
    """Raise unless a freshly loaded session would give the run the same elements as the user's session."""
    if not use.elements:
        return
    names = run.names.inline_needed_by(run.endpoints.roots, loops=True)
    nodes = names.flat.nodes
    if unavailable := [each for each in use.elements if _may_have_changed(client, nodes[each.source])]:
        problem = "take elements from {}" if any(each.takes for each in unavailable) else "need the elements of {}"
    else:
        unavailable = [] if may_wait else _from_empty_queues(client, use, nodes)
        if not unavailable:
            return
        problem = "take elements from {}, which is empty"
        can_consume = can_consume and not client.one_shot
    sources = dict.fromkeys(
        f"{_source_kind(nodes[each.source].op)} {names.short_name(each.source)}" for each in unavailable
    )
    message = "measuring would " + problem.format(listed(sources, 4))
    raise ElementsNeededError(message, _suggested_feeds(client, run, unavailable), can_consume=can_consume)


def _may_have_changed(client: Client, source: protos.NodeDef) -> bool:
    """Return whether a queue or an iterator may differ from that of a freshly loaded model."""
    return _is_used(client) or (_shares_state(client.options) and bool(text_attr(source, "shared_name")))


def _from_empty_queues(client: Client, use: StateUse, nodes: Mapping[str, protos.NodeDef]) -> list[ElementUse]:
    """Return the uses that would block, because neither loading nor the run fills their queue."""
    filled = use.filled.union(client.model.graph.needed(LoadPlan(client.model, client.options).roots))
    unfilled = (each for each in use.elements if each.takes and each.source not in filled)
    return [each for each in unfilled if _WAITS_WHEN_EMPTY.search(nodes[each.source].op)]


def _source_kind(op: str) -> str:
    """Return the noun for a node that holds elements, for use in messages."""
    return next((kind for kind in ("queue", "iterator", "reader") if kind in op.lower()), op)


def _suggested_feeds(client: Client, run: ResolvedRun, uses: Sequence[ElementUse]) -> list[str]:
    """Return NAME=VALUE arguments with which the run needs no elements, or [] if no feed achieves that."""
    from tfsh._runtime.session.plan import feed_spec

    names = run.names.inline_needed_by(run.endpoints.roots, loops=True)
    flat, endpoints = names.flat, run.endpoints.in_flat_graph(names.flat)
    needed = flat.needed(endpoints.roots, set(endpoints.feeds.values()))
    read = [*endpoints.fetches.values(), *(ref for name in needed for ref in flat.data_inputs(name))]
    taking_nodes = {each.node for each in uses}
    refs: set[TensorRef] = {ref for ref in read if ref.node in taking_nodes}.difference(endpoints.feeds.values())
    labels = [names.label(ref) for ref in sorted(refs)]
    try:
        fed = run.also_feeding(labels)
        if state_use(fed).elements:  # as in a function, which runs its dequeue whether or not the value is used
            return []
    except InputError:  # as in a loop, where a feed needs an iteration
        return []
    return sample_feeds(names, {label: feed_spec(client.session(), names, label) for label in labels})
