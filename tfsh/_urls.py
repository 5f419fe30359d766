"""URLs, which go to TensorFlow's file layer, and the local copies that stand for them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tfsh._errors import Error

COPIES = "tfsh-copies-"  # how the name of a temporary folder of copies starts
_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_UP = "@@.."  # stands for .. in a URL


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def copy_path(folder: str, url: str) -> str:
    """Where `url` goes in `folder`, a numbered folder in one of `COPIES`. No URL leads out of it."""
    scheme, _, rest = url.partition("://")
    return os.path.join(folder, scheme, "@" + re.sub(r"(?<=/)\.\.(?=/|$)", _UP, f"/{rest}"))


def with_urls(text: str) -> str:
    """`text`, with the path of each local copy replaced by the URL that it stands for."""
    if COPIES not in text:
        return text
    import tempfile

    start = re.escape(os.path.join(tempfile.gettempdir(), COPIES))
    return re.sub(rf"{start}\w+/\d+/([\w+.-]+)/@/?", r"\1://", text).replace(_UP, "..")


@contextmanager
def naming_urls() -> Iterator[None]:
    """An error that leaves the block speaks of URLs, and not of their copies."""
    try:
        yield
    except Error as error:
        error.message, error.hint = with_urls(error.message), error.hint and with_urls(error.hint)
        raise
