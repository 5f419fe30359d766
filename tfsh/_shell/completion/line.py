"""Complete a line of the prompt."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfsh._runtime.workspace import Workspace
from tfsh._shell.completion.candidates import Candidates
from tfsh._shell.completion.offers import Offer
from tfsh._shell.completion.places import Place, locate
from tfsh._shell.words import Token, tokens

_SPECIAL = re.compile(r"""[\s"'\\()\[\]{};|&#>]""")


def place_in(text: str, signature: str | None = None) -> tuple[int, Place]:
    """Where the word at the end of `text` starts, and its place."""
    statement: list[Token] = []
    for token in tokens(text):
        statement = [] if token.kind in ("end", "background") else [*statement, token]
    last = statement[-1] if statement else None
    if last is not None and last.kind == "comment":
        return len(text), Place("text", "")
    if last is not None and last.kind == "shell":  # the Unix command's arguments
        _, space, typed = text[last.start + 1 :].lstrip().rpartition(" ")
        return len(text) - len(typed), Place("path" if space else "text", typed)
    start, typed = len(text), ""
    if last is not None and last.kind == "word" and last.end == len(text):
        start, typed = last.start, statement.pop().word.text
    if statement and statement[-1].kind == "redirect":
        return start, Place("path", typed)
    place = locate([token.word for token in statement if token.kind == "word"], typed)
    return start, place._replace(given=[("--sig", signature), *place.given]) if signature else place


def _quoted(offer: Offer, place: Place) -> Offer:
    """A name from a folder or a model, spelled so that the line takes it for text."""
    is_value = place.kind in ("value", "attr", "text") or "=" in place.typed or place.typed[:1] in ("@", "$")
    if place.kind in ("path", "library") or not is_value:
        return offer._replace(text=_SPECIAL.sub(r"\\\g<0>", offer.text))
    head, at, name = offer.text.rpartition("@")
    if at and (_SPECIAL.search(name) or "," in name) and '"' not in name and "\\" not in name:
        return offer._replace(text=f'{head}@"{name}' + '"' * offer.final)
    return offer


def complete(text: str, workspace: Workspace, cwd: str, signature: str | None = None) -> tuple[int, Iterator[Offer]]:
    """The offers for the end of `text`, and where the text that they replace starts."""
    start, place = place_in(text, signature)
    return start, (_quoted(offer, place) for offer in Candidates(place, workspace, cwd))
