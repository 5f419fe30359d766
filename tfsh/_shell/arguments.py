"""Words to a command and its arguments, by the command's declaration.

argparse is not used: it takes -inf and -1e3 for options, loses the quotes that values need, and prints and exits.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from tfsh._commands import find_command
from tfsh._commands.kit.declare import Args, Argument, Command, Option
from tfsh._commands.kit.options import COMMAND_LINE, LOAD
from tfsh._errors import InputError, listed, nearest
from tfsh._paths import user_location
from tfsh._shell.words import Word

_NEGATIVE = re.compile(r"-([\d.]|inf|nan|$)", re.IGNORECASE)


def is_option(word: Word) -> bool:
    return word.raw.startswith("-") and not _NEGATIVE.match(word.raw)


def by_flag(options: Sequence[Option]) -> dict[str, Option]:
    """Where two options share a flag, the first wins."""
    return {flag: option for option in reversed(options) for flag in (option.short, option.flag) if flag}


def first_positional(words: Sequence[Word], options: Sequence[Option]) -> int | None:
    flags, at = by_flag(options), 0
    while at < len(words) and is_option(words[at]):
        option = flags.get(words[at].text)
        at += 2 if option and option.kind != "switch" else 1
    return at if at < len(words) else None


def script_flags(words: Sequence[Word]) -> list[str]:
    """Each -c and -f of a command line, in order."""
    flags = (word.text.partition("=")[0] for word in words)
    return [flag for flag in flags if flag in ("-c", "--command", "-f", "--file")]


def choose(words: Sequence[Word], shared: Sequence[Option]) -> tuple[Command, list[Word]]:
    """The command, or its subcommand if one is named, and the other words. `shared` options may come anywhere."""
    rest = list(words)
    at = first_positional(rest, shared)
    if at is None:
        raise InputError("a command must come with the options", "`help` lists the commands")
    command = find_command(rest.pop(at).text)
    while command.subcommands and (at := first_positional(rest, shared)) is not None:
        if command.handler is not None and rest[at].text not in (each.word for each in command.subcommands):
            break
        command = command.subcommand(rest.pop(at).text)
    return command, rest


def split(words: Sequence[Word], options: Sequence[Option], cwd: str, name: str) -> tuple[Args, list[Word]]:
    """The options, and the words that are left. `name` is the command's, for messages."""
    flags = by_flag(options)
    args = Args(
        **{
            each.attribute: [] if each.repeat else False if each.kind == "switch" else each.default
            for each in flags.values()
        }
    )
    positional: list[Word] = []
    rest = iter(words)
    for word in rest:
        if word.raw == "--":
            positional += rest
        elif not is_option(word):
            positional.append(word)
        else:
            option, value = _option(word, flags, name)
            if option.kind != "switch" and (value := value or next(rest, None)) is None:
                raise InputError(f"{option.flag} needs a value", f"usage: {option.usage}")
            converted = True if value is None else convert(option, option.flag, value, cwd)
            if option.repeat:
                getattr(args, option.attribute).append(converted)
            else:
                setattr(args, option.attribute, converted)
    return args, positional


def _option(word: Word, flags: Mapping[str, Option], name: str) -> tuple[Option, Word | None]:
    flag, equals, text = word.text.partition("=")
    option = flags.get(flag) or flags.get(flag.replace("_", "-"))
    if option is not None:
        if equals and option.kind == "switch":
            raise InputError(f"{flag} takes no value")
        return option, Word(word.raw.partition("=")[2], text) if equals else None
    if (option := flags.get(word.text[:2])) and option.kind == "count" and word.text[2:].isdecimal():
        return option, Word.of(word.text[2:])
    if flag in by_flag(LOAD):
        hint = f"it is a load option: load {flag}"
    elif flag in by_flag(COMMAND_LINE):
        hint = "it is an option of tfsh itself, for when it starts"
    else:
        close = nearest(flag, [each for each in flags if each.startswith("--")], 2)
        hint = (
            f"nearest: {', '.join(close)}"
            if close
            else f"`{f'help {name}' if name != 'tfsh' else 'tfsh --help'}` lists them"
        )
    raise InputError(f"{name} has no option {flag[:60]}", hint)


def assign(command: Command, args: Args, words: Sequence[Word], cwd: str) -> None:
    """Set the positional arguments of `command` on `args`, and check that nothing is lacking."""
    usage = f"usage: {command.usage}"
    if command.handler is None:
        raise InputError(f"{command.name} needs a subcommand", usage)
    rest = list(words)
    for at, argument in enumerate(command.arguments):
        reserved = sum(later.times in "1+" for later in command.arguments[at + 1 :])
        count = {"1": 1, "?": min(max(len(rest) - reserved, 0), 1)}.get(argument.times, max(len(rest) - reserved, 0))
        values = [convert(argument, argument.name, word, cwd) for word in rest[:count]]
        del rest[:count]
        if not values and argument.times in "1+":
            raise InputError(f"{command.name} needs {argument.name}", usage)
        setattr(args, argument.attribute, values if argument.times in "*+" else values[0] if values else None)
    if rest:
        raise InputError(f"{command.name} does not take {rest[0].text[:60]!r}", usage)
    for option in command.options:
        if option.required and getattr(args, option.attribute) in (None, []):
            raise InputError(f"{command.name} needs {option.flag}", usage)


def convert(declared: Argument | Option, label: str, word: Word, cwd: str) -> object:
    kind, text = declared.kind, word.text
    if kind == "value":
        return word.raw
    if kind in ("binding", "attr", "step"):
        # 'x=[1, 2]' and 'conv*' are quoted as for a Unix shell; in x="a b" and "a b" the quotes belong to the value.
        quoted = word.raw[:1] in "'\"" and (kind == "step" or re.match(r"@|[\w./:-]+(@[-\d,*]+)?=", text))
        return text if quoted else word.raw
    if kind in ("path", "library") and (not text or "\0" in text):
        raise InputError(f"{label} needs a file name, not {text!r}")
    if kind == "path":
        return user_location(cwd, text)
    if kind == "library":
        from tfsh._library.builds import library_location

        return library_location(cwd, text)
    if kind in ("list", "tensors"):
        return [item.strip() for item in text.split(",") if item.strip()]
    if kind == "choice" and text not in declared.choices:
        raise InputError(f"{label} is one of {listed(declared.choices, 20)}, not {text[:60]!r}")
    if kind in ("int", "count", "number"):
        return _number(kind, label, text)
    return text


def _number(kind: str, label: str, text: str) -> float:
    least, wanted = {"int": (-(2**63), "a whole number"), "count": (1, "a whole number of at least 1")}.get(
        kind, (0, "a number of at least 0")
    )
    try:
        number = float(text) if kind == "number" else int(text)
    except ValueError:
        number = math.nan
    if not least <= number < 2**63:
        raise InputError(f"{label} takes {wanted}, not {text[:60]!r}")
    return number
