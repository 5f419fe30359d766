"""Parse a statement's words into a command and its arguments, using the command's declaration.

There are three steps: choose the command, split off the options, and bind the remaining words to the arguments.
argparse is not used: it takes -inf and -1e3 for options, loses the quotes that values need, and prints and exits.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfsh._commands import find_command
from tfsh._commands.kit import kinds
from tfsh._commands.kit.declare import Args, Argument, Command, Option
from tfsh._commands.kit.options import CommandLineOptions, CommonOptions, ForceOption, LoadFlags
from tfsh._errors import InputError, listed, nearest
from tfsh._paths import user_location
from tfsh._shell.words import ShellWord

GivenOptions = dict[str, Any]  # the parsed value of each option that was given, by its long flag

_NEGATIVE_NUMBER_OR_DASH = re.compile(r"-([\d.]|inf|nan|$)", re.IGNORECASE)
_FILE_OR_BINDING = re.compile(r"@|[\w./:-]+(@[-\d,*]+)?=")
# For each kind of number: the least value, and how an error describes the kind.
_NUMBER_KINDS = {
    "int": (-(2**63), "a whole number"),
    "count": (1, "a whole number of at least 1"),
    "number": (0, "a number of at least 0"),
}


class ParsedCommand(NamedTuple):
    """A command that is ready to run."""

    command: Command
    args: Args  # for its handler
    common: CommonOptions  # for the shell
    force: bool  # whether `> FILE` may overwrite the file


def is_option(word: ShellWord) -> bool:
    """Tell whether a word is a flag. A negative number, a lone dash and a quoted word are not."""
    return word.raw.startswith("-") and not _NEGATIVE_NUMBER_OR_DASH.match(word.raw)


def by_flag(options: Sequence[Option]) -> dict[str, Option]:
    """Index options by their long and short flags. Where two options share a flag, the first wins."""
    return {flag: option for option in reversed(options) for flag in (option.short, option.flag) if flag}


def first_positional(words: Sequence[ShellWord], options: Sequence[Option]) -> int | None:
    """Return the index of the first word that is neither an option nor an option's value."""
    flags = by_flag(options)
    index = 0
    while index < len(words) and is_option(words[index]):
        option = flags.get(words[index].text)
        index += 2 if option and option.takes_value else 1
    return index if index < len(words) else None


def script_flags(words: Sequence[ShellWord]) -> list[str]:
    """Return each -c and -f flag of a command line, in order."""
    flags = (word.text.partition("=")[0] for word in words)
    return [flag for flag in flags if flag in ("-c", "--command", "-f", "--file")]


def choose_command(words: Sequence[ShellWord], shared: Sequence[Option]) -> tuple[Command, list[ShellWord]]:
    """Return the command or subcommand that the words name, and the other words. `shared` options may come first."""
    rest = list(words)
    index = first_positional(rest, shared)
    if index is None:
        raise InputError("there are options, but no command", "`help` lists the commands")
    command = find_command(rest.pop(index).text)
    while command.subcommands:
        index = first_positional(rest, shared)
        if index is None:
            break
        if command.handler is not None and rest[index].text not in (each.word for each in command.subcommands):
            break  # the command also works without a subcommand, so this word is its argument
        command = command.subcommand(rest.pop(index).text)
    return command, rest


def split_options(
    words: Sequence[ShellWord], options: Sequence[Option], cwd: str, name: str
) -> tuple[GivenOptions, list[ShellWord]]:
    """Parse the options among `words`, and return them with the other words. Errors call the command `name`."""
    flags = by_flag(options)
    given: GivenOptions = {}
    positional: list[ShellWord] = []
    rest = iter(words)
    for word in rest:
        if word.raw == "--":
            positional += rest
            continue
        if not is_option(word):
            positional.append(word)
            continue
        option, attached_value = _find_option(word, flags, name)
        if not option.takes_value:
            given[option.flag] = True
            continue
        value_word = attached_value or next(rest, None)
        if value_word is None:
            raise InputError(f"{option.flag} needs a value", f"usage: {option.usage}")
        value = _convert(option.kind, option.flag, value_word, cwd)
        given[option.flag] = [*given.get(option.flag, ()), value] if option.repeat else value
    return given, positional


def _find_option(word: ShellWord, flags: Mapping[str, Option], name: str) -> tuple[Option, ShellWord | None]:
    """Return the option that a word names, and the value if the word includes it, as --top=3 and -n3 do."""
    flag, equals, text = word.text.partition("=")
    option = flags.get(flag) or flags.get(flag.replace("_", "-"))
    if option is not None:
        if not equals:
            return option, None
        if not option.takes_value:
            raise InputError(f"{flag} takes no value")
        return option, ShellWord(word.raw.partition("=")[2], text)
    option = flags.get(word.text[:2])
    if option and option.kind is kinds.COUNT and word.text[2:].isdecimal():
        return option, ShellWord.of(word.text[2:])
    raise InputError(f"{name} has no option {flag[:60]}", _unknown_option_hint(flag, flags, name))


def _unknown_option_hint(flag: str, flags: Mapping[str, Option], name: str) -> str:
    if flag == "-f" and "--force" in flags:
        return "to overwrite a file, write --force"
    if flag in by_flag(LoadFlags.declared_options):
        return f"it is a load option: load {flag}"
    if flag in by_flag(CommandLineOptions.declared_options):
        return "it is an option of the tfsh program; give it when you start tfsh"
    if similar := nearest(flag, [each for each in flags if each.startswith("--")], 2):
        return f"nearest: {', '.join(similar)}"
    return "`tfsh help options` lists them" if name == "tfsh" else f"`help {name}` lists them"


def bind_arguments(command: Command, given: GivenOptions, words: Sequence[ShellWord], cwd: str) -> ParsedCommand:
    """Bind the positional words to the command's arguments, and check that nothing required is missing."""
    usage = f"usage: {command.usage}"
    if command.handler is None:
        raise InputError(f"{command.name} needs a subcommand", usage)
    args = command.args_type(given)
    rest = list(words)
    for index, argument in enumerate(command.arguments):
        count = _word_count(argument, command.arguments[index + 1 :], len(rest))
        values = [_convert(argument.kind, argument.name, word, cwd) for word in rest[:count]]
        del rest[:count]
        if argument.required and not values:
            raise InputError(f"{command.name} needs {argument.name}", usage)
        setattr(args, argument.attribute, values if argument.repeat else next(iter(values), None))
    if rest:
        raise InputError(f"{command.name} does not take {rest[0].text[:60]!r}", usage)
    for option in command.options:
        if option.required and given.get(option.flag) in (None, []):
            raise InputError(f"{command.name} needs {option.flag}", usage)
    # A command's own --force, such as that of `queue delete`, permits something else.
    may_overwrite = ForceOption(given).force and (isinstance(args, ForceOption) or not hasattr(args, "force"))
    return ParsedCommand(command, args, CommonOptions(given), may_overwrite)


def _word_count(argument: Argument, later: Sequence[Argument], available: int) -> int:
    """Return how many of the available words an argument takes, leaving one for each required argument after it."""
    if argument.times == "1":
        return 1
    spare = max(available - sum(each.required for each in later), 0)
    return spare if argument.repeat else min(spare, 1)


def _convert(kind: kinds.ValueKind[Any], label: str, word: ShellWord, cwd: str) -> object:
    """Convert a word to the Python type of its kind. Errors call it `label`."""
    text = word.text
    match kind.name:
        case "value":
            return word.raw
        case "binding" | "attr" | "run_word":
            # 'x=[1, 2]' and 'conv*' are quoted as for a Unix shell; in x="a b" and "a b" the quotes are the value's.
            shell_quoted = word.raw[:1] in "'\"" and (kind is kinds.RUN_WORD or _FILE_OR_BINDING.match(text))
            return text if shell_quoted else word.raw
        case "path":
            return user_location(cwd, _file_name(label, text))
        case "library":
            from tfsh._library.builds import library_location

            return library_location(cwd, _file_name(label, text))
        case "list" | "tensors":
            return [item.strip() for item in text.split(",") if item.strip()]
        case "int" | "count" | "number":
            return _number(kind.name, label, text)
        case "choice" if text not in kind.choices:
            raise InputError(f"{label} is one of {listed(kind.choices, 20)}, not {text[:60]!r}")
    return text


def _file_name(label: str, text: str) -> str:
    if not text or "\0" in text:
        raise InputError(f"{label} needs a file name, not {text!r}")
    return text


def _number(kind: str, label: str, text: str) -> float:
    least, description = _NUMBER_KINDS[kind]
    try:
        number = float(text) if kind == "number" else int(text)
    except ValueError:
        number = math.nan  # which fails the test below
    if not least <= number < 2**63:
        raise InputError(f"{label} takes {description}, not {text[:60]!r}")
    return number
