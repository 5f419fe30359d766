"""The first step of completion: what kind of word comes after these? The commands' declarations have the answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tfsh._commands.kit.declare import Argument, Command, Kind, Option
from tfsh._commands.kit.options import EVERY_COMMAND, SHARED
from tfsh._errors import InputError
from tfsh._shell import arguments
from tfsh._shell.words import Word

# A script is the line after -c; a start is a command or a model.
PlaceKind = Kind | Literal["option", "subcommand", "start", "script"]


class Place(NamedTuple):
    kind: PlaceKind
    typed: str  # of the word, after `head`
    head: str = ""  # such as --sig=
    command: Command | None = None
    declared: Argument | Option | None = None
    options: Sequence[Option] = ()
    words: Sequence[str] = ()  # the arguments before it, without the model
    given: Sequence[tuple[str, str]] = ()  # the flags before it, with their values
    model: str | None = None  # the one that a command line names

    def values(self, flag: str) -> list[str]:
        return [value for each, value in self.given if each == flag]

    def value(self, flag: str) -> str | None:
        return next(reversed(self.values(flag)), None)


def _sort(words: Sequence[Word], options: Sequence[Option]) -> tuple[list[str], list[tuple[str, str]], Option | None]:
    """The arguments, the options with their values, and an option that waits for its value. Nothing is refused."""
    flags, positional, given = arguments.by_flag(options), [], []
    waiting: Option | None = None
    for word in words:
        flag, equals, value = word.text.partition("=")
        if waiting is not None:
            given.append((waiting.flag, word.text))
            waiting = None
        elif not arguments.is_option(word):
            positional.append(word.text)
        elif (option := flags.get(flag)) and (equals or option.kind == "switch"):
            given.append((option.flag, value))
        else:
            waiting = option
    return positional, given, waiting


def _argument(command: Command, position: int) -> Argument | None:
    for at, argument in enumerate(command.arguments):
        if at == position or argument.times in "*+":
            return argument
    return None


def locate(
    before: Sequence[Word], typed: str, *, unix: bool = False, is_model: Callable[[str], bool] | None = None
) -> Place:
    """`unix` is for a command line. `is_model` is for one that names its own model, as one for a session does not."""
    shared = SHARED if unix else EVERY_COMMAND
    command: Command | None
    try:
        command, rest = arguments.choose(before, shared)
    except InputError:
        command, rest = None, list(before)
    options = [*(command.options if command else ()), *shared]
    words, given, waiting = _sort(rest, options)
    model, wants_model = None, False
    if is_model and (command is None or (command.model != "none" and command.handler is not None)):
        required = command is None or command.model == "required"
        model = words.pop(0) if words and (required or is_model(words[0])) else None
        wants_model = model is None and not words and (required or "/" in typed or typed[:1] in (".", "~"))
    place = Place("text", typed, "", command, None, options, words, given, model)
    flag, equals, value = typed.partition("=")
    if waiting is None and typed.startswith("-") and equals:
        waiting, place = arguments.by_flag(options).get(flag), place._replace(head=f"{flag}=", typed=value)
    if waiting is not None:
        return place._replace(kind="script" if waiting.flag == "--command" else waiting.kind, declared=waiting)
    if typed == "-" or arguments.is_option(Word.of(typed)):
        return place._replace(kind="option")
    if command is None:
        return place if words or model else place._replace(kind="start" if is_model else "command")
    if command.subcommands and not words and model is None:
        return place._replace(kind="subcommand")
    if wants_model:
        return place._replace(kind="path")
    argument = _argument(command, len(words))
    if argument is None:
        return place._replace(kind="path" if is_model and command.model == "optional" and not model else "text")
    return place._replace(kind=argument.kind, declared=argument)
