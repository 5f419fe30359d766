"""Text from a model, made safe to show, to paste or to put into JSON."""

import re

# Not compiled here, which takes a millisecond, as few texts need it.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on spelled as an escape."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(word: str) -> str:
    """`word` for a line that is to be pasted. tfsh's prompt, sh, zsh and fish all read it back as the same text."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    # They disagree on what a backslash means between single quotes, and agree on what it means outside them.
    pieces = re.findall(r"['\\]|[^'\\]+", word) or [""]
    return "".join(f"\\{piece}" if piece in ("'", "\\") else f"'{piece}'" for piece in pieces)


def json_string(data: bytes) -> str | dict[str, str]:
    """Bytes as JSON holds them: as text if they are UTF-8, and otherwise as {"b64": ...}."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        import base64

        return {"b64": base64.b64encode(data).decode()}
