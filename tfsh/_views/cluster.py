"""The tasks of a cluster."""

from __future__ import annotations

from collections.abc import Iterator

from tfsh._views.terminal.layout import Document
from tfsh._views.terminal.screen import Line, Screen, Span, table


def cluster_view(cluster: Document, screen: Screen) -> Iterator[Line]:
    if not cluster["tasks"]:
        yield [("not in a cluster; `cluster join` joins one, and --cluster checks any", "quiet")]
        return
    rows: list[list[Span]] = [
        [
            (task["task"], "name"),
            task["address"],
            ("alive", "good") if task["alive"] else ("down", "bad"),
            (
                f"this session, a {cluster['role']}" if task["task"] == cluster["task"] else task["problem"] or "",
                "quiet",
            ),
        ]
        for task in cluster["tasks"]
    ]
    yield from map(screen.fit, table(rows, ["task", "address", "state"]))
    if cluster["aborted"]:
        yield screen.fit([("collectives were aborted: ", "warning"), cluster["aborted"]])
