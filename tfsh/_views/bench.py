"""Latency and throughput."""

from __future__ import annotations

from collections.abc import Iterator

from tfsh._errors import counted
from tfsh._views.tensor.summary import sparkline
from tfsh._views.terminal.layout import Document, labelled, micros_text, seconds_text
from tfsh._views.terminal.screen import Line, Screen, Span


def bench_view(data: Document, screen: Screen) -> Iterator[Line]:
    def figures(style: str, *keys: str) -> list[Span]:
        return [
            span for key in keys for span in ((f"{key} ", "quiet"), (micros_text(data[f"{key}_micros"]), style), "  ")
        ]

    def once(key: str) -> Line:
        return [("done earlier; --fresh measures it", "quiet")] if data[key] is None else micros_text(data[key])

    rate = data["runs_per_second"]
    setting = [f"{counted(data['runs'], 'run')} in {seconds_text(data['seconds'])}"]
    setting += [f"{data['concurrency']} at a time"] if data["concurrency"] > 1 else []
    setting += [counted(data["threads"], "thread")] if data["threads"] else []
    lines: dict[str, Line] = {
        "load": once("load_micros"),
        "first run": once("first_run_micros"),
        "latency": [*figures("title", "p50", "p90", "p99"), (sparkline(data["histogram"]).rstrip(), "bar")],
        "": figures("none", "min", "mean", "max")[:-1],
        "throughput": [
            (f"{rate:,.0f} runs/s" if rate >= 100 else f"{rate:.3g} runs/s", "title"),
            (f"  {', '.join(setting)}", "quiet"),
        ],
    }
    return (screen.fit(labelled(label, line)) for label, line in lines.items())
