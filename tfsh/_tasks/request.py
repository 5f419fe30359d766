"""Describe a run (`RunRequest`), and turn that description into a checked plan with its feeds (`prepare`)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import listed
from tfsh._graph.dtypes import TensorSpec
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import ResolvedRun, declared_feed, feeds_to_generate
from tfsh._model.samples import input_hints
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.session.plan import RunPlan, feed_spec, plan

if TYPE_CHECKING:
    from tfsh._runtime.session.session import GraphSession
    from tfsh._values.tensor import Tensor

# A value is read only when its input is known, since the input decides its dtype and shape.
Feed = Callable[[TensorSpec, str], "Tensor"]  # is given the input's spec and name
FeedFile = Callable[
    [Sequence[str], Callable[[str], TensorSpec]], "dict[str, Tensor]"
]  # is given the inputs and their specs


def unchecked_feed(tensor: Tensor) -> Feed:
    """Wrap a tensor as a feed that is neither converted nor checked against the shape that its input declares."""
    return lambda spec, name: tensor


class RunRequest(NamedTuple):
    """A run as the user asked for it, before any name is looked up.

    Without fetches and targets, it asks for the model's outputs.
    """

    fetches: Sequence[str] = ()
    feeds: Mapping[str, Feed] = MappingProxyType({})
    files: Sequence[FeedFile] = ()  # each feeds several inputs by name, and `feeds` overrides it
    targets: Sequence[str] = ()
    sig: str | None = None
    seed: int | None = None  # of generated feeds
    timeout: float | None = None

    def read_files(self, inputs: Sequence[str], spec_of: Callable[[str], TensorSpec]) -> dict[str, Tensor]:
        """Read the feeds in `files`, leaving out those that were also given by name."""
        if not self.files:
            return {}
        from tfsh._feeds.user_values import ImpliedFeed

        given = {name for name, feed in self.feeds.items() if not isinstance(feed, ImpliedFeed)}
        fed: dict[str, Tensor] = {}
        for read in self.files:
            fed.update(read(inputs, spec_of))
        return {name: tensor for name, tensor in fed.items() if name not in given}


class PreparedRun(NamedTuple):
    """A run that is ready to start: its checked plan, and the values of its feeds."""

    names: NameResolver
    plan: RunPlan
    feeds: dict[str, Tensor]
    generated: Sequence[str] = ()  # the feeds that tfsh generated


class ResolvedRequest(NamedTuple):
    """A request whose names have been looked up in the model, and whose files of feeds have been read."""

    request: RunRequest
    names: NameResolver
    run: ResolvedRun
    from_files: dict[str, Tensor]
    generated: Sequence[str]  # the feeds that tfsh has to generate


def resolve_request(
    client: Client, request: RunRequest, *, generate: bool = False, session: GraphSession | None = None
) -> ResolvedRequest:
    """Look up the names of a request. With `generate`, the run also feeds the inputs that the request lacks.

    It needs no `session`, but with one the feeds in files get the dtypes and shapes that only the library knows.
    """
    names = client.names(request.sig, running=True)
    spec_of = partial(feed_spec, session, names) if session else partial(declared_feed, names)
    from_files = request.read_files(list(names.inputs), spec_of) if request.files else {}
    given = list({**request.feeds, **from_files})
    generated = feeds_to_generate(names, request.fetches, given, request.targets) if generate else []
    run = client.loaded.resolve(names, request.fetches, [*given, *generated], request.targets)
    return ResolvedRequest(request, names, run, from_files, generated)


def prepare(client: Client, request: RunRequest, *, generate: bool = False, rows: int | None = None) -> PreparedRun:
    """Check a run and read its feeds. With `generate`, missing feeds are generated, with a note.

    Generated feeds, and generators without dimensions, get the batch size `rows`, or else that of the other feeds.
    """
    if client.workspace.live_session is None:
        # A mistake is reported without waiting for the library.
        client.names(request.sig, running=True)
        if not (request.files or generate):
            resolve_request(client, request).run.refuse_missing()
    session = client.session()
    resolved = resolve_request(client, request, generate=generate, session=session)
    checked_plan = plan(session, resolved.run)
    feeds = read_feeds(resolved, checked_plan.feed_specs, rows)
    note(*checked_plan.resolved.notes)
    client.remember_feeds(resolved.names, feeds)
    return PreparedRun(resolved.names, checked_plan, feeds, resolved.generated)


def read_feeds(
    resolved: ResolvedRequest, specs: Mapping[str, TensorSpec], rows: int | None = None
) -> dict[str, Tensor]:
    """Return all feeds of a run: those from files, those given by name, and generated ones for the rest."""
    from tfsh._feeds.evaluate import evaluate_feeds

    request, names, missing = resolved.request, resolved.names, resolved.generated
    readers = {**synthetic_feeds(names, missing, request.seed), **request.feeds} if missing else request.feeds
    feeds = evaluate_feeds(names, readers, specs, resolved.from_files, rows)
    if missing:
        note("generated " + listed((f"{name} {feeds[name].spec}" for name in missing), 12))
    return feeds


def synthetic_feeds(names: NameResolver, inputs: Sequence[str], seed: int | None) -> dict[str, Feed]:
    """Return feeds that generate values for `inputs`, chosen to suit what the graph does with each."""
    from tfsh._feeds.synthetic import synthetic_input
    from tfsh._feeds.user_values import ShapelessFeed

    feed = ShapelessFeed(
        lambda spec, name: synthetic_input(names, name, spec, seed),
        written=False,
        infer_spec=lambda spec, name: input_hints(names, name, spec).spec,
    )
    return dict.fromkeys(inputs, feed)
