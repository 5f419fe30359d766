"""The prompt. It talks to a backend, which is this process's workspace or a named session."""

from __future__ import annotations

import os
from typing import Any, Protocol

from prompt_toolkit import PromptSession

from tfsh import _client
from tfsh._commands._context import Exit
from tfsh._runtime.cancel import Cancel
from tfsh._shell.dispatch import Shell
from tfsh._shell.queries import answer
from tfsh._views.console import Closed


class Backend(Protocol):
    def run(self, text: str) -> None:
        """Raises Exit to end the prompt."""

    def ask(self, *question: str) -> Any:
        """See `queries.answer`."""


class Local:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        shell.interactive = True

    def run(self, text: str) -> None:
        self.shell.cancel = Cancel()
        try:
            self.shell.run_lines(text.split("\n"))
        except (Closed, KeyboardInterrupt):
            return

    def ask(self, *question: str) -> Any:
        return answer(self.shell.workspace, os.getcwd(), question)


class Attached:
    def __init__(self, name: str, options: list[str]) -> None:
        self.name, self.options = name, options

    def run(self, text: str) -> None:
        outcome = _client.request(self.name, "line", [text, *self.options])
        if outcome is None or outcome[:1] != _client.DONE:
            raise Exit(outcome[1] if outcome and outcome[:1] == _client.LEFT else 3)

    def ask(self, *question: str) -> Any:
        return _client.ask(self.name, *question)


def run_prompt(backend: Backend) -> int:
    session: PromptSession[str] = PromptSession()
    while True:
        try:
            status = backend.ask("status") or {}
            backend.run(session.prompt(f"tfsh {status.get('model', '')}› "))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return 0
        except Exit as leaving:
            return leaving.status
