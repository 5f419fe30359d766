"""Settings: the defaults, then the user's file, then what `set` has changed in this workspace."""

from __future__ import annotations

import os
from typing import NamedTuple

from tfsh._errors import InputError, unknown
from tfsh._files import stamp_of, user_folder
from tfsh._runtime.part import Part
from tfsh._runtime.workspace import Workspace

Value = bool | int


class Setting(NamedTuple):
    default: Value
    help: str


# They change only what people see. A script must get the same --json and --raw on anybody's machine.
SETTINGS = {
    "color": Setting(True, "use colour on a terminal"),
    "history": Setting(True, "keep the prompt's lines for next time"),
    "menu": Setting(True, "show completions while typing, and not only on Tab"),
    "pager": Setting(True, "page long output at the prompt, with $TFSH_PAGER, $PAGER or less"),
    "precision": Setting(4, "significant digits to show, from 1 to 17"),
    "status_bar": Setting(True, "show the status bar"),
    "timing": Setting(False, "say how long each line took at the prompt"),
    "vi": Setting(False, "edit with vi's keys, and not those of Emacs"),
}
_SWITCH = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}


def settings_path() -> str:
    return os.path.join(user_folder("config"), "settings.toml")


def setting_name(word: str) -> str:
    name = word.replace("-", "_")
    if name not in SETTINGS:
        raise unknown("setting", word, SETTINGS)
    return name


def checked(name: str, value: object) -> Value:
    """`value`, as typed or as the file has it, in the type of the setting."""
    text = str(value).strip().lower()
    if isinstance(SETTINGS[name].default, bool):
        if text not in _SWITCH:
            raise InputError(f"{name} is on or off, not {str(value)[:40]!r}")
        return _SWITCH[text]
    if text not in map(str, range(1, 18)):
        raise InputError(f"{name} is a number from 1 to 17, not {str(value)[:40]!r}")
    return int(text)


class Settings(Part):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.changed: dict[str, Value] = {}
        self._saved: dict[str, Value] = {}
        self._stamp: tuple[int, ...] = ()

    @property
    def saved(self) -> dict[str, Value]:
        """What the file says now. Its faults are noted once."""
        path = settings_path()
        if (stamp := stamp_of(path)) != self._stamp:
            self._stamp, self._saved = stamp, self._read(path) if stamp else {}
        return self._saved

    def _read(self, path: str) -> dict[str, Value]:
        from tfsh._commands.kit.settings_file import read

        try:
            document = read(path).unwrap()
        except InputError as error:
            self.workspace.note(f"{error.message}; using the default settings")
            return {}
        found = {}
        for name in SETTINGS:  # other keys may be those of a later version
            try:
                if name in document:
                    found[name] = checked(name, document[name])
            except InputError as error:
                self.workspace.note(f"{path}: {error.message}; using its default")
        return found

    def __getitem__(self, name: str) -> Value:
        return self.changed.get(name, self.saved.get(name, SETTINGS[name].default))
