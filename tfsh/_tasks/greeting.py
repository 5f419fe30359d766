"""What a new prompt says: the model in a line, and three things to try on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from tfsh._errors import counted
from tfsh._model.signatures import Port
from tfsh._runtime.client import Client
from tfsh._tasks.look.info import paste_line

_LONGEST_LINE = 56  # of a command that fits beside its purpose on a narrow terminal
_MOST_PORTS = 2
_HELP = ("help", "the commands, by job")


class Greeting(TypedDict):
    model: str
    about: str
    tries: list[tuple[str, str]]  # each is a command and what it is for


def _ports(ports: Mapping[str, Port], noun: str) -> str:
    if not 0 < len(ports) <= _MOST_PORTS:
        return counted(len(ports), noun)
    return ", ".join(f"{name} {port.spec}" if port.spec.dtype else name for name, port in ports.items())


def greeting(client: Client) -> Greeting:
    model = client.loaded.model
    if not (model.source.file or model.functions):
        tries = [("load PATH", "open a model"), ("op MatMul [[1,2]] [[3],[4]]", "run one op, without a model"), _HELP]
        return {"model": "tfsh", "about": "no model is loaded", "tries": tries}
    if model.source.format == "checkpoint":
        tries = [("vars", "what it holds"), ("vars --values", "the range of each variable"), _HELP]
        return {"model": model.name, "about": "a checkpoint, without a graph", "tries": tries}

    line = paste_line(client, None, one_shot=False)
    first = (line, "try it") if len(line) <= _LONGEST_LINE else ("info", "its inputs, and a command to paste")
    names = client.names()
    if not names.outputs or (model.source.format == "savedmodel" and not names.signature):
        about = counted(len(model.functions), "function")
        return {"model": model.name, "about": about, "tries": [("funcs", "what can be called"), first, _HELP]}
    about = (
        f"{_ports(names.inputs, 'input')} → {_ports(names.outputs, 'output' if names.signature else 'likely output')}"
    )
    tries = [("summary", "its layers"), first, ("browse", "explore it on the whole screen")]
    return {"model": model.name, "about": about, "tries": tries}
