"""Write docs/commands.md from the commands' declarations: make docs"""

from collections.abc import Iterator
from pathlib import Path

from tfsh._commands import ALIASES
from tfsh._commands.kit.options import DISPLAY, LOAD, TENSORS, VALUES
from tfsh._commands.session.help import index_document

TARGET = Path(__file__).resolve().parent.parent / "docs/commands.md"
SHARED = {"result options": TENSORS, "display options": DISPLAY, "value options": VALUES, "load options": LOAD}


def table(terms: list[dict[str, str]]) -> list[str]:
    rows = []
    for term in terms:
        usage, help_text = (term[key].replace("|", "\\|") for key in ("usage", "help"))
        rows.append(f"| `{usage}` | {help_text} |")
    return ["| | |", "|---|---|", *rows, ""] if rows else []


def terms_of(options) -> list[dict[str, str]]:
    return [{"usage": option.usage, "help": option.help} for option in options]


def section(command: dict, level: int) -> Iterator[str]:
    yield from (f"{'#' * level} {command['name']}", "", f"`{command['usage']}`", "", f"{command['summary']}.", "")
    for paragraph in filter(None, command["details"].split("\n\n")):
        yield from (" ".join(paragraph.split()), "")
    options, also = command["options"], []
    for title, shared in SHARED.items():
        if all(term in options for term in terms_of(shared)):
            options = [term for term in options if term not in terms_of(shared)]
            also.append(f"[{title}](#{title.replace(' ', '-')})")
    yield from table(command["arguments"] + options)
    if also:
        yield from (f"It takes the {' and the '.join(also)}.", "")
    if not command["subcommands"]:
        yield from ("```text", *command["examples"], "```", "")
    for subcommand in command["subcommands"]:
        yield from section(subcommand, level + 1)


def reference() -> str:
    index = index_document(from_command_line=True)
    groups: dict[str, list[dict]] = {}
    for command in index["commands"]:
        groups.setdefault(command["group"], []).append(command)
    lines = ["# Command reference", "", "<!-- Made by `make docs` from the declarations in tfsh/_commands. -->", ""]
    lines += ["Commands are shown as typed at the prompt; as a one-shot, the model follows the command's name.", ""]
    lines += ["| Group | Commands |", "|---|---|"]
    for group, commands in groups.items():
        links = [f"[{each['name']}](#{each['name']})" for each in commands]
        lines.append(f"| {group} | {', '.join(links)} |")
    lines += ["", f"Aliases: {', '.join(f'`{alias}`' for alias in ALIASES)}.", ""]
    for group, commands in groups.items():
        lines += [f"## {group} commands", "", *(line for command in commands for line in section(command, 3))]
    lines += ["## Shared options", ""]
    shared = {**index["options"], **{title.capitalize(): terms_of(options) for title, options in SHARED.items()}}
    for title, terms in shared.items():
        lines += [f"### {title}", "", *table(terms)]
    return "\n".join(lines)


if __name__ == "__main__":
    TARGET.write_text(reference())
