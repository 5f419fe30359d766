"""The builds of libtensorflow that `lib install` has fetched. Each is a folder that is named after its version."""

from __future__ import annotations

import os
import re

from tfsh._errors import LibraryError, listed
from tfsh._files import user_folder
from tfsh._paths import user_path

OLDEST = (2, 12)  # earlier wheels have the C API only inside a Python extension
_VERSION = re.compile(r"\d{1,4}\.\d{1,4}(\.\d{1,4}((a|b|rc|\.post)\d{1,4})?)?", re.ASCII)
GET_LIBRARY = "pip install tensorflow, or point --lib or $TFSH_LIB at a libtensorflow"


def is_version(word: str) -> bool:
    """Whether `word` is like 2.15, 2.15.1 or 2.16.0rc0."""
    return _VERSION.fullmatch(word) is not None


def version_key(version: str) -> tuple[int, ...]:
    """Sorts versions by age. A release comes after its candidates, and before its post-releases."""
    numbers = [int(each) for each in re.findall(r"\d+", version)]
    stage = 1 if ".post" in version else -1 if re.search("[a-z]", version) else 0
    return (*numbers[:3], stage, *numbers[3:])


def builds_folder() -> str:
    return os.path.join(user_folder("data"), "libraries")


def installed(wanted: str | None = None) -> list[str]:
    """The installed versions, oldest first. With `wanted`, that one if it is there, else those that it stands for."""
    try:
        versions = sorted(filter(is_version, os.listdir(builds_folder())), key=version_key)
    except OSError:
        return []
    if wanted in versions:
        return [wanted]
    return [each for each in versions if wanted is None or each.startswith(f"{wanted}.")]


def build_folder(wanted: str) -> str | None:
    """Where the newest installed build of that version is, if `wanted` is a version."""
    versions = installed(wanted) if is_version(wanted) else []
    return os.path.join(builds_folder(), versions[-1]) if versions else None


def library_location(cwd: str, word: str) -> str:
    """What --lib means to a user in the folder `cwd`: a version, or else a path. A path that exists wins."""
    path = user_path(cwd, word)
    return word if is_version(word) and not os.path.exists(path) else path


def missing_library(wanted: str | None) -> LibraryError:
    """The error for when `find_library` finds nothing."""
    wanted = wanted or os.environ.get("TFSH_LIB")
    if not wanted:
        return LibraryError(
            "there is no libtensorflow here, and running a model needs it", GET_LIBRARY, code="NOT_FOUND"
        )
    if not is_version(wanted) or os.path.exists(wanted):
        return LibraryError(f"there is no libtensorflow at {wanted}", GET_LIBRARY, code="NOT_FOUND")
    others = f"; there is {listed(installed())}" if installed() else ""
    hint = too_old(wanted) or f"tfsh lib install {wanted}"
    return LibraryError(f"TensorFlow {wanted} is not installed{others}", hint, code="NOT_FOUND")


def too_old(version: str) -> str | None:
    """Why that version cannot be installed, if its age is against it."""
    if version_key(version)[:2] >= OLDEST:
        return None
    oldest = ".".join(map(str, OLDEST))
    return f"wheels before {oldest} hold no library with the C API; give --lib the path of a libtensorflow of that age"
