"""What to run, as every task takes it, and the one way from that to a checked plan with its feeds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from tfsh._graph.dtypes import Spec
from tfsh._model.names import Names
from tfsh._runtime.client import Client
from tfsh._runtime.session.plan import Plan, Wiring, feed_spec, plan

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

# A value is read only when its input is known, since the input decides its dtype and shape.
Feed = Callable[[Spec, str], "Tensor"]  # is given the input's spec and name
FeedFile = Callable[[Sequence[str], Callable[[str], Spec]], "dict[str, Tensor]"]  # is given the inputs and their specs


class RunRequest(NamedTuple):
    """With no fetch or target, it stands for the model's outputs."""

    fetches: Sequence[str] = ()
    feeds: Mapping[str, Feed] = MappingProxyType({})
    files: Sequence[FeedFile] = ()  # each feeds several inputs by name, and gives way to `feeds`
    targets: Sequence[str] = ()
    sig: str | None = None
    seed: int | None = None  # of generated feeds
    timeout: float | None = None

    def read_files(self, inputs: Sequence[str], spec_of: Callable[[str], Spec]) -> dict[str, Tensor]:
        """The feeds in `files`, without those that were also given by name."""
        fed: dict[str, Tensor] = {}
        for read in self.files:
            fed.update(read(inputs, spec_of))
        return {name: tensor for name, tensor in fed.items() if name not in self.feeds}


class Prepared(NamedTuple):
    names: Names
    plan: Plan
    feeds: dict[str, Tensor]
    generated: Sequence[str] = ()  # the feeds that tfsh made up


def prepare(client: Client, request: RunRequest, *, generate: bool = False) -> Prepared:
    """Check a run and read its feeds. With `generate`, missing feeds are made up, with a note."""
    names = client.names(request.sig, running=True)
    if client.workspace.live_session is None and not (request.files or generate):
        # A missing feed is reported without waiting for the library.
        Wiring(names, request.fetches, list(request.feeds), request.targets).refuse_missing()
    session = client.session()
    spec_of = partial(feed_spec, session, names)
    feeds = request.read_files(list(names.inputs), spec_of) if request.files else {}
    missing = Wiring(names, request.fetches, [*request.feeds, *feeds], request.targets).missing if generate else []
    if missing:
        from tfsh._values.plausible import plausible

        made = {name: plausible(names, name, spec_of(name), request.seed) for name in missing}
        client.note("generated " + ", ".join(f"{name} {tensor.spec}" for name, tensor in made.items()))
        feeds.update(made)
    checked = plan(session, names, request.fetches, [*request.feeds, *feeds], request.targets)
    for name, read in request.feeds.items():
        feeds[name] = read(checked.feed_specs[name], name)
    client.remember_feeds(names, feeds)
    return Prepared(names, checked, feeds, missing)
