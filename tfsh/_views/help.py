"""Help, from the documents that `help` makes of the commands' declarations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfsh._views.terminal.layout import Document
from tfsh._views.terminal.screen import Line, Screen, Span, table, wrap


def _wrapped(text: str, screen: Screen, indent: int = 0) -> list[str]:
    return wrap(" ".join(text.split()), max(min(screen.width, 110) - indent, 20))


def _terms(title: str, terms: Sequence[Document], screen: Screen) -> Iterator[Line]:
    if terms:
        yield ""
        yield [(title, "title")]
        column = max(len(term["usage"]) for term in terms) + 4
        rows: list[list[Span]] = [
            [("" if at else term["usage"], "type"), line]
            for term in terms
            for at, line in enumerate(_wrapped(term["help"], screen, column))
        ]
        yield from table(rows, indent=2)


def command_view(command: Document, screen: Screen) -> Iterator[Line]:
    yield [(command["usage"], "title")]
    yield from _wrapped(f"{command['summary']}.", screen)
    for paragraph in filter(None, command["details"].split("\n\n")):
        yield from ["", *_wrapped(paragraph, screen)]
    subcommands = [{"usage": each["name"], "help": each["summary"]} for each in command["subcommands"]]
    yield from _terms("Subcommands", subcommands, screen)
    yield from _terms("Arguments", command["arguments"], screen)
    yield from _terms("Options", command["options"], screen)
    yield ""
    yield [("Examples", "title")]
    for example in command["examples"]:
        yield ["  ", (example, "command")]


def _sections(index: Document) -> dict[str, list[Document]]:
    """The commands of each job, and then the specialist ones by their group."""
    left = {command["name"]: command for command in index["commands"]}
    sections = {job["title"]: [left.pop(name) for name in job["commands"]] for job in index["jobs"]}
    for command in left.values():
        sections.setdefault(command["group"], []).append(command)
    return sections


def index_view(index: Document, screen: Screen) -> Iterator[Line]:
    yield from table([(job["title"], "title"), (job["example"], "command")] for job in index["jobs"])
    if index["usage"]:
        yield ""
        yield from table([(usage, "command"), meaning] for usage, meaning in index["usage"])
    for title, commands in _sections(index).items():
        yield ""
        yield [(title, "title")]
        for command in commands:
            yield screen.fit(["  ", (command["name"].ljust(13), "type"), command["summary"]])
    for title, terms in index["options"].items():
        yield from _terms(title, terms, screen)
    yield from ["", "`help COMMAND` has options and examples; `help values` has the ways to write a value."]
    yield f"tfdbg's {', '.join(index['tfdbg'])} work too."


def terms_view(title: str, terms: Sequence[Document], screen: Screen) -> Iterator[Line]:
    return (line for at, line in enumerate(_terms(title, terms, screen)) if at)
