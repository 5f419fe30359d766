"""A model at a glance, with a command to paste."""

from __future__ import annotations

from tfsh._analysis.first_run import first_run
from tfsh._analysis.overview import Overview, overview
from tfsh._runtime.client import Client
from tfsh._text import quoted


class Info(Overview):
    run: str


def info(client: Client, *, sig: str | None = None, one_shot: bool = False) -> Info:
    """The command in `run` is for the prompt, or with `one_shot` for a Unix shell."""
    return {**overview(client.names(sig)), "run": paste_line(client, sig, one_shot)}


def paste_line(client: Client, sig: str | None, one_shot: bool) -> str:
    """A command that is likely to work on this model, with the load options that it needs."""
    (verb, *words), needed = first_run(client.names(sig))
    given = client.options
    switches = [flag for flag, on in (("--init", given.init), ("--soft-placement", given.soft_placement)) if on]
    lacking = [option for option in needed if option not in switches]
    if not one_shot:
        line = " ".join(map(quoted, [verb, *words]))
        return f"load {' '.join(lacking)}; {line}" if lacking else line
    words = ["tfsh", verb, client.model.source.path, *words]
    if given.tags:
        words += ["--tags", ",".join(given.tags)]
    if given.checkpoint:
        words += ["--checkpoint", given.checkpoint]
    return " ".join([*map(quoted, words), *lacking, *switches])
