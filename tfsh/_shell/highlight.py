"""What each piece of a line is, for colouring it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfsh._commands import is_command
from tfsh._shell.arguments import is_option
from tfsh._shell.words import tokens

_PIECES = re.compile(
    r"""(?P<string>b?"(?:[^"\\]|\\.)*"?|b?'(?:[^'\\]|\\.)*'?)
    |(?P<file>@(?:"[^"]*"?|[^\s()\[\],]*))
    |(?P<stored>\$\w*)
    |(?P<key>^[^\s=@$"'(\[{]+=)
    |(?P<target>^\^.*)
    |(?P<number>(?<![\w/:.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf|true|false)(?![\w/]))""",
    re.VERBOSE,
)
_LONGEST = 20_000  # characters that can be coloured between two keystrokes


def pieces(text: str) -> Iterator[tuple[str, int, int]]:
    """Each piece that has a style: its kind, start and end."""
    first = True
    for token in tokens(text) if len(text) <= _LONGEST else ():
        word = token.word
        if token.kind != "word":
            yield ("comment" if token.kind == "comment" else "operator"), token.start, token.end
            first = token.kind in ("end", "background")
        elif is_option(word):
            yield "option", token.start, token.start + len(text[token.start : token.end].partition("=")[0])
        elif first:
            first = False
            if is_command(word.text):
                yield "command", token.start, token.end
            elif token.end < len(text):  # and so not still being typed
                yield "unknown", token.start, token.end
        else:
            for found in _PIECES.finditer(text[token.start : token.end]):
                yield found.lastgroup or "", token.start + found.start(), token.start + found.end()
