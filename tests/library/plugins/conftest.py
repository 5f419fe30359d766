"""Builds the C plugins of this folder against the wheel's headers."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """build("ops", "-DOP_ONLY") is the path of a shared library. The headers are not clean C, so it takes C++."""
    compiler = shutil.which("c++") or shutil.which("g++")
    assert compiler, "the tests of plugins need a C++ compiler"
    headers = Path(find_spec("tensorflow").origin).parent / "include"

    @cache
    def compiled(name, *flags):
        library = tmp_path_factory.mktemp("plugin") / f"{name}.so"
        source = Path(__file__).with_name(f"{name}.c")
        unresolved = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        command = [compiler, "-x", "c++", "-std=c++17", "-shared", "-fPIC", f"-I{headers}", *unresolved, *flags]
        subprocess.run([*command, source, "-o", library], check=True)
        return library

    return compiled
