"""From words to tensors: values, and the fetches, feeds and targets of a run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args
from tfsh._errors import InputError
from tfsh._graph.dtypes import Spec
from tfsh._model.features import example_features
from tfsh._model.names import Names
from tfsh._runtime.session.plan import Plan, Wiring, feed_spec, plan
from tfsh._values.parse import Scope, parse_named, parse_value
from tfsh._values.tensor import Tensor

_BINDING = re.compile(r"""([^\s=@$"'(\[{]+)=(.*)""", re.DOTALL)


def split_binding(word: str) -> tuple[str | None, str]:
    """'x=1' is ('x', '1'); a word that is only a value has no name."""
    found = _BINDING.fullmatch(word)
    return (found[1], found[2]) if found else (None, word)


def binding(word: str) -> tuple[str, str]:
    name, text = split_binding(word)
    if name is None:
        hint = f"write NAME={word[:80]}" if word.startswith(("@", "$", "[")) else "there are no spaces around the ="
        raise InputError(f"expected NAME=VALUE, not {word[:80]!r}", hint)
    return name, text


class Values:
    """Reads the values of one command, by its options."""

    def __init__(self, context: Context, args: Args) -> None:
        def features() -> Mapping[str, Spec]:
            names = context.workspace.names(getattr(args, "sig", None))
            flat = names.flat
            reached = flat.needed(flat.ref(port.ref) for port in names.outputs.values())
            return {**example_features(flat, list(flat.nodes)), **example_features(flat, reached)}

        options: dict[str, Any] = {name: getattr(args, name, None) for name in ("seed", "resize", "scale", "csv")}
        self.scope = Scope(
            cwd=context.cwd,
            stored=context.workspace.values,
            stdin=cache(lambda: context.console.read_all(context.cancel.check)),
            features=features,
            read=lambda url: context.workspace.files(context.cancel).read(url),
            **options,
        )

    def parse(self, text: str, spec: Spec | None = None, name: str = "value") -> Tensor:
        return parse_value(text, spec or Spec(), self.scope, name)


class Steps(NamedTuple):
    """The words of a run, sorted."""

    fetches: list[str]
    feeds: dict[str, str]
    files: list[str]  # that feed several inputs by name
    targets: list[str]


def sort_steps(words: Sequence[str], targets: Sequence[str] = ()) -> Steps:
    steps = Steps([], {}, [], [each.removeprefix("^") for each in targets])
    for word in words:
        name, text = split_binding(word)
        if name in steps.feeds:
            raise InputError(f"{name} is fed twice")
        if name is not None:
            steps.feeds[name] = text
        elif word.startswith("@"):
            steps.files.append(word)
        elif word.startswith("^"):
            steps.targets.append(word[1:])
        elif word[:1] in "=[{(" and "*" not in word:
            raise InputError(
                f"{word[:40]!r} is not a name", "a feed is written NAME=VALUE, with no spaces around the ="
            )
        else:
            steps.fetches.append(word)
    return steps


def read_files(
    values: Values, steps: Steps, inputs: Sequence[str], spec_of: Callable[[str], Spec]
) -> dict[str, Tensor]:
    """The feeds in `steps.files`, without those that were also given by name."""
    fed: dict[str, Tensor] = {}
    for word in steps.files:
        fed.update(parse_named(word, {name: spec_of(name) for name in inputs}, values.scope, spec_of))
    return {name: tensor for name, tensor in fed.items() if name not in steps.feeds}


class Request(NamedTuple):
    names: Names
    plan: Plan
    feeds: dict[str, Tensor]


def prepare_run(context: Context, args: Args, *, generate: bool = False) -> Request:
    """A checked run from `args.steps` and `args.target`. With `generate`, missing feeds are made up, with a note."""
    steps = sort_steps(args.steps, getattr(args, "target", ()))
    names, values = context.names(args, running=True), Values(context, args)
    if context.workspace.live_session is None and not (steps.files or generate):
        Wiring(
            names, steps.fetches, list(steps.feeds), steps.targets
        ).refuse_missing()  # no need to wait for the library
    session = context.session()
    inputs = list(names.inputs) if steps.files else []
    feeds = read_files(values, steps, inputs, lambda name: feed_spec(session, names, name))
    if generate and (missing := Wiring(names, steps.fetches, [*steps.feeds, *feeds], steps.targets).missing):
        from tfsh._values.plausible import plausible

        seed = getattr(args, "seed", None)
        made = {name: plausible(names, name, feed_spec(session, names, name), seed) for name in missing}
        context.note("generated " + ", ".join(f"{name} {tensor.spec}" for name, tensor in made.items()))
        feeds.update(made)
    checked = plan(session, names, steps.fetches, [*steps.feeds, *feeds], steps.targets)
    feeds.update({name: values.parse(text, checked.feed_specs[name], name) for name, text in steps.feeds.items()})
    context.remember_feeds(names, feeds)
    return Request(names, checked, feeds)
