"""Split text into statements and words. One scanner, with positions, serves running, completion and highlighting.

Quotes and brackets group, `#` starts a comment, and `;` or a new line ends a statement.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from tfsh._errors import InputError

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_PIECE = re.compile(rf"""{_STRING}|\\.|[^\s"'\\()\[\]{{}};|&#]+|.""", re.DOTALL)
_GAP = re.compile(r"(?:[^\S\n]|\\\n)*")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
TokenKind = Literal["word", "comment", "end", "background", "redirect", "shell"]


class Word(NamedTuple):
    """`raw` keeps the quotes, which a value needs; `text` has them removed, for a name or a path."""

    raw: str
    text: str

    @classmethod
    def of(cls, argument: str) -> Word:
        """From a Unix shell, which has dealt with quotes already."""
        return cls(argument, argument)


class Token(NamedTuple):
    kind: TokenKind
    start: int
    end: int
    word: Word = Word("", "")  # of a shell token, `raw` is its | or ! and `text` the rest of the line
    unclosed: str = ""  # the quote or bracket that the text ends inside


class Statement(NamedTuple):
    words: list[Word]
    text: str
    line: int  # counted from 0
    background: bool = False
    file: str | None = None  # after > or >>
    append: bool = False
    shell: str | None = None  # after |, or after ! when there are no words


class Incomplete(InputError):
    """More lines may complete the text."""


def tokens(text: str) -> list[Token]:
    """Never fails: whatever is left open is marked on the last token of its line."""
    found: list[Token] = []
    at = 0
    while (at := _GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        character = text[at]
        starts_statement = not found or found[-1].kind in ("end", "background")
        if character in "#|" or (character == "!" and starts_statement):
            end = text.find("\n", at)
            end = len(text) if end < 0 else end
            token = Token(
                "comment" if character == "#" else "shell", at, end, Word(character, text[at + 1 : end].strip())
            )
        elif character in ";\n&":
            token = Token("background" if character == "&" else "end", at, at + 1)
        elif character == ">":
            token = Token("redirect", at, at + 1 + text.startswith(">>", at))
        else:
            token = _word(text, at)
        found.append(token)
        at = token.end
    return found


def is_incomplete(text: str) -> bool:
    """Whether `text` ends inside a bracket or after a backslash, so that more lines belong to it."""
    found = tokens(text)
    return bool(found) and found[-1].unclosed not in ("", "'", '"')


def _word(text: str, start: int) -> Token:
    raw: list[str] = []
    plain: list[str] = []
    opened: list[str] = []
    at, unclosed = start, ""
    while at < len(text) and not unclosed:
        piece = _PIECE.match(text, at)[0]  # type: ignore[index]
        if not opened and (piece.isspace() or piece in (";", "|", "&", "\\\n")):
            break
        at += len(piece)
        bare = piece
        if piece == "#" and opened and text[at - 2].isspace():
            at = len(text) if (end := text.find("\n", at)) < 0 else end
            continue
        if piece in ("'", '"'):
            end = len(text) if (end := text.find("\n", at)) < 0 else end
            unclosed, bare = piece, text[at:end]
            piece, at = piece + bare, end
        elif piece == "\\":
            unclosed, bare = piece, ""
        elif piece == "\\\n":
            piece = bare = " "
        elif piece in _CLOSERS:
            opened.append(piece)
        elif opened and piece == _CLOSERS[opened[-1]]:
            opened.pop()
        elif not opened and piece[0] in "'\"":
            bare = re.sub(r"""\\(["'\\])""", r"\1", piece[1:-1])
        elif not opened and piece[0] == "\\" and not piece[1].isalnum():
            bare = piece[1]
        raw.append(piece)
        plain.append(bare)
    return Token("word", start, at, Word("".join(raw), "".join(plain)), unclosed or "".join(opened[-1:]))


def statements(text: str) -> list[Statement]:
    found: list[Statement] = []
    pending: list[Token] = []
    line = counted_to = 0
    for token in [*tokens(text), Token("end", len(text), len(text))]:
        if token.unclosed in ("'", '"'):
            raise InputError(f"a {token.unclosed} is never closed: {token.word.raw[:60]}")
        if token.unclosed:
            raise Incomplete(f"a {token.unclosed} is never closed: {token.word.raw[:60]}")
        if token.kind in ("end", "background") and pending:
            line += text.count("\n", counted_to, pending[0].start)
            counted_to = pending[0].start
            found.append(_statement(pending, text, line, token.kind == "background"))
            pending = []
        elif token.kind == "background":
            raise InputError("& must follow a command", "; separates commands, and a script stops at its first failure")
        elif token.kind not in ("end", "comment"):
            pending.append(token)
    return found


def _statement(parts: list[Token], text: str, line: int, background: bool) -> Statement:
    statement = Statement([], text[parts[0].start : parts[-1].end], line, background)
    rest = iter(parts)
    for token in rest:
        if token.kind == "word":
            statement.words.append(token.word)
        elif token.kind == "shell":
            if not token.word.text or statement.file or (token.word.raw == "|" and not statement.words):
                raise InputError(f"{token.word.raw} goes with a Unix command", "for example: ls | grep conv, or !ls")
            statement = statement._replace(shell=token.word.text)
        else:
            target = next(rest, None)
            if target is None or target.kind != "word" or not statement.words or statement.file:
                raise InputError("> goes between a command and one file", "for example: ls > nodes.txt")
            statement = statement._replace(file=target.word.text, append=token.end - token.start == 2)
    return statement


def statements_in(lines: Iterable[str]) -> Iterator[tuple[Statement | InputError, int]]:
    """Each statement with its line number, as soon as its lines are there. A syntax error takes its place."""
    pending: list[str] = []
    start = 1
    for number, line in enumerate(lines, 1):
        start = start if pending else number
        pending.append(line)
        balance = sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if len(pending) > 1 and balance >= 0 and not pending[-2].endswith("\\") and not {'"', "'", "#"} & set(line):
            continue  # this line cannot have closed the bracket, and scanning a long literal again and again is slow
        try:
            found = statements("\n".join(pending))
        except Incomplete:
            continue
        except InputError as error:
            yield error, start
        else:
            yield from ((statement, start + statement.line) for statement in found)
        pending = []
    if pending:
        try:
            yield from ((statement, start + statement.line) for statement in statements("\n".join(pending)))
        except InputError as error:
            yield error, start
