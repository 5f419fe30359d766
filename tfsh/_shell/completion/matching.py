"""Fuzzy matching that stays quick on any graph: names are searched as one string, and only until there are enough."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice

from tfsh._shell.unique import unique

_SCATTERED_REACH = 150_000  # characters searched for scattered letters, which is 50 times slower than for a piece
_MOST_SCOPES = 8  # that a loosely typed scope may stand for
_MOST_HITS = 1500
_LARGE = 2000


class Matcher:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        lowered = [name.lower() for name in self.names]
        self._text = "\n".join(["", *lowered, ""])
        self._starts = list(accumulate((len(name) + 1 for name in lowered), initial=0))

    def _name_at(self, offset: int) -> str:
        return self.names[bisect_right(self._starts, offset) - 1]

    def containing(self, piece: str) -> Iterator[str]:
        """`piece` is in lower case. A new line in it stands for the start or the end of a name."""
        at = self._text.find(piece)
        while 0 <= at < len(self._text) - 1:
            yield self._name_at(at)
            at = self._text.find(piece, self._text.find("\n", at + 1) + (piece[0] != "\n"))

    def close(self, typed: str) -> Iterator[str]:
        """The name itself, then those that start with `typed`, then those that hold it. Some come twice."""
        if not typed:
            return iter(self.names)
        word = typed.lower()
        return chain.from_iterable(map(self.containing, (f"\n{word}\n", f"\n{word}", word)))

    def scattered(self, typed: str, reach: int = _SCATTERED_REACH) -> Iterator[str]:
        """The names that have the letters of `typed` in order, first those that start with its first."""
        if 1 < len(typed) < 60:
            first, *others = map(re.escape, typed.lower())
            rest = "".join(f"[^\n{letter}]*{letter}" for letter in others)
            for start in (f"\n{first}", f"\n[^\n{first}]+{first}"):
                for found in re.compile(start + rest).finditer(self._text, 0, reach):
                    yield self._name_at(found.start())

    def search(self, typed: str) -> Iterator[str]:
        """Best first. Scattered letters count only when nothing is closer."""
        close = self.close(typed)
        first = next(close, None)
        return unique(self.scattered(typed) if first is None else chain([first], close))


def matching(typed: str, names: Iterable[str]) -> Iterator[str]:
    return Matcher(names).search(typed)


class Scopes:
    """Names with slashes, offered one scope at a time. A scope is spelled with its closing slash."""

    def __init__(self, names: Iterable[str]) -> None:
        self._everything = Matcher(names)
        self._children: dict[str, list[str]] = {"": []}
        for name in self._everything.names:
            cut = name.rfind("/") + 1
            scope, child = name[:cut], name[cut:]
            while scope not in self._children:
                self._children[scope] = [child]
                cut = scope.rfind("/", 0, -1) + 1
                scope, child = scope[:cut], scope[cut:]
            self._children[scope].append(child)
        # A scope that is named after a node holds its helpers, such as conv/Conv2D/ReadVariableOp: those go last.
        known = set(self._everything.names)
        helpers = {scope for scope in self._children if scope[:-1] in known}
        for parent in {scope[: scope.rfind("/", 0, -1) + 1] for scope in helpers}:
            self._children[parent].sort(key=lambda child: parent + child in helpers)
        self._matchers = {scope: Matcher(each) for scope, each in self._children.items() if len(each) > _LARGE}

    def _matcher(self, scope: str) -> Matcher:
        return self._matchers.get(scope) or Matcher(self._children[scope])

    def size(self, scope: str) -> int:
        return len(self._children.get(scope, ()))

    def _meant(self, typed: list[str]) -> list[str]:
        """The scopes that the typed ones may stand for."""
        scopes = [""]
        for part in typed:
            exact = [inner for scope in scopes if (inner := f"{scope}{part}/") in self._children]
            loose = (
                scope + child
                for scope in scopes
                for child in islice(self._matcher(scope).search(part), _MOST_HITS)
                if child.endswith("/")
            )
            scopes = exact or list(islice(loose, _MOST_SCOPES))
        return scopes

    def _anywhere(self, typed: str) -> Iterator[str]:
        """Names that hold `typed` at any depth, each up to the end of the scope where that ends."""
        word = typed.lower()
        for name in islice(self._everything.containing(word), _MOST_HITS):
            end = name.find("/", name.lower().find(word) + len(word))
            yield name if end < 0 else name[: end + 1]

    def search(self, typed: str) -> Iterator[str]:
        """Best first: what the typed scope has, what other scopes have, and then looser matches."""
        *parts, last = typed.split("/")
        known = typed[: len(typed) - len(last)] in self._children

        def tiers() -> Iterator[Iterable[str]]:
            if not known:
                yield self._anywhere(typed)
            matchers = {scope: self._matcher(scope) for scope in self._meant(parts)}
            yield (scope + child for scope, each in matchers.items() for child in each.close(last))
            if known and typed:
                yield self._anywhere(typed)
            reach = _SCATTERED_REACH // max(len(matchers), 1)
            yield (scope + child for scope, each in matchers.items() for child in each.scattered(last, reach))

        return unique(chain.from_iterable(tiers()))
