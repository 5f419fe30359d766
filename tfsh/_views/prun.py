"""Where a partial run stands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfsh._views.terminal.layout import Document, spec_span
from tfsh._views.terminal.screen import Line, Screen, Span, table


def partial_runs_view(runs: Sequence[Document], screen: Screen) -> Iterator[Line]:
    if not runs:
        yield [("no partial run is open", "quiet")]
    for run in runs:
        yield ["partial run ", (run["name"], "name")]
        rows: list[list[Span]] = []
        for name, feed in run["feeds"].items():
            rows.append(
                [
                    ("feed", "quiet"),
                    name,
                    spec_span(feed),
                    ("fed", "quiet") if name in run["fed"] else ("pending", "warning"),
                ]
            )
        for name in run["fetches"]:
            state: Span = ("ready", "good") if name in run["ready"] else ("fetched", "quiet")
            rows.append(
                [
                    ("fetch", "quiet"),
                    name,
                    "",
                    f"waits for {', '.join(run['waiting'][name])}" if name in run["waiting"] else state,
                ]
            )
        rows += [[("target", "quiet"), name, "", ("runs when its feeds arrive", "quiet")] for name in run["targets"]]
        yield from map(screen.fit, table(rows, indent=2))
