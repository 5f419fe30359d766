"""fs: look at files through TensorFlow's file layer."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Reply
from tfsh._commands.kit.options import TIMEOUT
from tfsh._files import decode_text
from tfsh._library import native
from tfsh._urls import is_url
from tfsh._views.plugins import files_view

if TYPE_CHECKING:
    from tfsh._runtime.files import Files, Stat


def _open(context: Context, args: Args) -> tuple[Files, str]:
    context.workspace.worker().call(native.registry.version, cancel=context.cancel)
    url = args.url if is_url(args.url) else os.path.abspath(args.url)
    return context.workspace.files(context.start_clock(args.timeout)), url


def _document(url: str, found: Stat | None) -> dict[str, Any]:
    """Without `found`, it is a broken link, or has gone since it was listed."""
    when = time.gmtime(found.modified // 10**9) if found and found.modified > 0 else None
    return {
        "name": url.rstrip("/").rpartition("/")[2],
        "path": url,
        "folder": bool(found and found.folder),
        "size": found.size if found and not found.folder else None,
        "modified": when and time.strftime("%Y-%m-%dT%H:%M:%SZ", when),
    }


def _ls(context: Context, args: Args) -> Reply:
    from tfsh._runtime.files import join

    files, url = _open(context, args)
    urls = [join(url, name) for name in files.names(url)] if files.stat(url).folder else [url]
    entries = [_document(each, files.find(each)) for each in urls]
    return Reply({"files": entries}, lambda screen: files_view(entries, "name"))


def _stat(context: Context, args: Args) -> Reply:
    files, url = _open(context, args)
    document = _document(url, files.stat(url))
    return Reply(document, lambda screen: files_view([document], "path"))


def _cat(context: Context, args: Args) -> Reply | None:
    files, url = _open(context, args)
    console = context.console
    with files.fetched(url) as path, open(path, "rb") as file:
        if not (context.json or context.kept or console.screen().terminal):
            while piece := file.read(1 << 20):
                console.write(piece)
            return None
        data = file.read()
    try:
        content: object = data.decode()
    except UnicodeDecodeError:
        import base64

        content = {"b64": base64.b64encode(data).decode()}
    if b"\0" in data:
        lines = [f"{len(data):,} bytes that are not text; copy them with: fs cat {url} > FILE"]
    else:
        lines = decode_text(data, url).expandtabs().removesuffix("\n").split("\n") if data else []
    return Reply({"path": url, "content": content}, lambda screen: lines)


_URL = Argument("URL", "path", "a URL of a scheme that the library or a plugin has, or a local path")

COMMAND = Command(
    "fs",
    "Extend",
    "Look at files through TensorFlow's file layer",
    details="A filesystem plugin adds schemes; see `plugin load`. Models, @feeds and -o take the same URLs.",
    model="none",
    subcommands=[
        Command("fs ls", "Extend", "List a folder", _ls, [_URL], [TIMEOUT], ["fs ls cnn"], model="none"),
        Command(
            "fs cat",
            "Extend",
            "Print a file; into a file or a pipe, its exact bytes",
            _cat,
            [_URL],
            [TIMEOUT],
            ["fs cat steps.pbtxt"],
            model="none",
        ),
        Command(
            "fs stat",
            "Extend",
            "Show a file's size and time",
            _stat,
            [_URL],
            [TIMEOUT],
            ["fs stat cnn/saved_model.pb"],
            model="none",
        ),
    ],
)
