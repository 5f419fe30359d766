"""From words to tensors: values, and the fetches, feeds and targets of a run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args
from tfsh._errors import InputError
from tfsh._graph.dtypes import Spec
from tfsh._model.features import example_features
from tfsh._tasks.request import RunRequest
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
            names = context.loaded.names(getattr(args, "sig", None))
            flat = names.flat
            reached = flat.needed(flat.ref(port.ref) for port in names.outputs.values())
            return {**example_features(flat, list(flat.nodes)), **example_features(flat, reached)}

        options: dict[str, Any] = {name: getattr(args, name, None) for name in ("seed", "resize", "scale", "csv")}
        self.scope = Scope(
            cwd=context.cwd,
            stored=context.values,
            stdin=cache(lambda: context.console.read_all(context.cancel.check)),
            features=features,
            read=lambda url: context.workspace.files(context.cancel).read(url),
            **options,
        )

    def parse(self, text: str, spec: Spec | None = None, name: str = "value") -> Tensor:
        return parse_value(text, spec or Spec(), self.scope, name)

    def parse_file(self, word: str, inputs: Sequence[str], spec_of: Callable[[str], Spec]) -> dict[str, Tensor]:
        """The feeds in a file that names its inputs."""
        return parse_named(word, {name: spec_of(name) for name in inputs}, self.scope, spec_of)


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


def run_request(context: Context, args: Args) -> RunRequest:
    """The request in `args.steps`, with whichever of --target, --sig, --seed and --timeout the command has."""
    steps, values = sort_steps(args.steps, getattr(args, "target", ())), Values(context, args)
    return RunRequest(
        steps.fetches,
        {name: partial(values.parse, text) for name, text in steps.feeds.items()},
        [partial(values.parse_file, word) for word in steps.files],
        steps.targets,
        getattr(args, "sig", None),
        getattr(args, "seed", None),
        getattr(args, "timeout", None),
    )
