"""With --consume, take an element from the session's queues and iterators once, and feed it to every later run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tfsh._errors import InputError, listed
from tfsh._model.resolve.run import ResolvedRun
from tfsh._runtime.client import Client
from tfsh._tasks.isolation import isolated
from tfsh._tasks.request import ResolvedRequest, RunRequest, prepare, resolve_request, unchecked_feed
from tfsh._tasks.state_use import state_use


def with_elements_fed(
    client: Client, request: RunRequest, check: Callable[[ResolvedRequest, Sequence[str]], None] | None = None
) -> RunRequest:
    """Return the request with a feed for each tensor that comes out of a queue or an iterator.

    `check` is given the names of those tensors, and may raise before any element is taken.
    """
    resolved = resolve_request(client, request, generate=True)
    run = resolved.run
    taking_nodes = {each.node for each in state_use(run).elements}
    if not taking_nodes:
        return request
    tensors = _used_outputs(run, taking_nodes)
    fed = run.also_feeding(tensors)
    if state_use(fed).elements:
        message = f"this needs the same elements in several runs, but no feed can replace {listed(taking_nodes, 4)}"
        raise InputError(message, "leave out --consume, and try again after `reset`", code="FAILED_PRECONDITION")
    if check is not None:
        check(resolved, tensors)
    element_request = request._replace(fetches=tensors, targets=())
    with isolated(client, element_request, consume=True) as session_client:
        prepared = prepare(session_client, element_request, generate=True)
        elements = prepared.plan.run(prepared.feeds, session_client.start_clock(request.timeout))
    client.cancel.set_timeout(None)
    feeds = {name: unchecked_feed(tensor) for name, tensor in elements.items()}
    return request._replace(fetches=list(run.endpoints.fetches), feeds={**request.feeds, **feeds})


def _used_outputs(run: ResolvedRun, nodes: Collection[str]) -> list[str]:
    """Return the names of the outputs of `nodes` that the run uses."""
    names = run.names.inline_needed_by(run.endpoints.roots, loops=True)
    flat, endpoints = names.flat, run.endpoints.in_flat_graph(names.flat)
    fed = set(endpoints.feeds.values())
    used = {
        *endpoints.fetches.values(),
        *(ref for name in flat.needed(endpoints.roots, fed) for ref in flat.data_inputs(name)),
    }
    return [names.label(ref) for ref in sorted(used - fed) if ref.node in nodes]
