"""What is offered, and the offers that need no model."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from tfsh._runtime.client import Client
from tfsh._runtime.workspace import Workspace
from tfsh._shell.completion.matching import matching

MENU = 100  # offers at the prompt; more typing finds the others
_GENERATORS = {
    "rand": "uniform in [0, 1)",
    "randn": "standard normal",
    "zeros": "",
    "ones": "",
    "randint(": "LOW, HIGH",
    "range(": "STOP",
    "full(": "VALUE",
    "bytes(@": "a file's bytes, as a string",
    "example({": "a tf.Example",
    "@": "a file",
    "$": "a stored value",
}
_LAST_PIECE = re.compile(r"(?:@[^@()\[\],]*|\$\w*|\$\{[^{}]*)$")


class Offer(NamedTuple):
    text: str
    detail: str = ""
    shown: str = ""  # in a menu, if that is not all of `text`

    @property
    def final(self) -> bool:
        """Whether the word is whole, or more has to follow."""
        return not self.text.endswith(tuple("/=({@$,"))


def after(head: str, offers: Iterable[Offer]) -> Iterator[Offer]:
    return (Offer(head + offer.text, offer.detail, offer.shown or offer.text) for offer in offers)


def last_of_list(typed: str, source: Callable[[str], Iterable[Offer]]) -> Iterator[Offer]:
    """Offers for what follows the last comma, without the items before it."""
    head, comma, last = typed.rpartition(",")
    return after(head + comma, (offer for offer in source(last) if offer.text not in head.split(",")))


def among(typed: str, details: Mapping[str, str]) -> Iterator[Offer]:
    return (Offer(name, details[name]) for name in matching(typed, details))


def paths(typed: str, cwd: str) -> Iterator[Offer]:
    folder, slash, last = typed.rpartition("/")
    try:
        with os.scandir(os.path.join(cwd or ".", os.path.expanduser(os.path.expandvars(folder + slash)))) as found:
            entries = {entry.name: entry for entry in found if entry.name[0] != "." or last[:1] == "."}
    except (OSError, ValueError):
        return
    for name in matching(last, sorted(entries)):
        shown = f"{name}/" if os.path.isdir(entries[name]) else name
        yield Offer(folder + slash + shown, "", shown)


def values(typed: str, workspace: Workspace, cwd: str) -> Iterator[Offer]:
    piece = _LAST_PIECE.search(typed)
    if piece is None:
        return (Offer(name, detail) for name, detail in _GENERATORS.items() if name.startswith(typed))
    head, rest = typed[: piece.start() + 1], piece[0][1:]
    if head.endswith("@"):
        return after(head, paths(rest, cwd))
    stored = {name: str(tensor.spec) for name, tensor in dict(Client(workspace).values).items() if "{" not in name}
    spelled = (
        Offer(f"${name}" if re.fullmatch(r"\w+", name) and rest[:1] != "{" else f"${{{name}}}", stored[name])
        for name in matching(rest.removeprefix("{"), stored)
    )
    return after(head[:-1], spelled)
