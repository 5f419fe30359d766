"""Temporary folders that go away even if tfsh is killed outright."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

# Its input ends when this process does. The pause lets the worker, which may be writing there, end too.
_JANITOR = 'read -r _; sleep 1; rm -rf -- "$1"'


@contextmanager
def scratch_folder(prefix: str, parent: str | None = None) -> Iterator[str]:
    """A new folder in `parent`, by default $TMPDIR, for the length of the block."""
    folder = os.path.join(os.path.abspath(parent or tempfile.gettempdir()), prefix + os.urandom(8).hex())
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "tfsh-janitor", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            os.mkdir(folder, 0o700)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            janitor.kill()
