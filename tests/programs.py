"""Build and run the programs that `snippet` prints."""

import ast
import contextlib
import io
import json
import re
import shlex
import subprocess
import sys

import numpy as np

STRICT = [
    "-std=c99",
    "-Wall",
    "-Wextra",
    "-pedantic",
    "-Werror",
    *["-Wl,-undefined,dynamic_lookup"] * (sys.platform == "darwin"),
]
CALL_MAIN = "import sys, ctypes as c; c.CDLL(sys.argv[1], c.RTLD_GLOBAL); sys.exit(c.CDLL(sys.argv[2]).main())"


def run_c(shell, words):
    """Linking against the wheel takes seconds, so the program is built as a library, and its main is called."""
    build = shlex.split(shell(f"snippet {words} --lang c -o main.c --force --json").json["build"])
    include, library = build[4:6]
    subprocess.run(["cc", "-shared", "-fPIC", *STRICT, include, "main.c", "-o", "main.so"], cwd=shell.cwd, check=True)
    command = [sys.executable, "-S", "-c", CALL_MAIN, library, shell.cwd / "main.so"]
    return subprocess.run(command, cwd="/", capture_output=True, text=True)


def printed_by_c(text):
    def value(word):
        if word[0] == '"':
            return ast.literal_eval(f"b{word}")
        if word in ("true", "false"):
            return word == "true"
        return int(word) if re.fullmatch(r"-?\d+", word) else complex(word) if word[-1] == "j" else float(word)

    return {
        name: (json.loads(shape), [value(word) for word in re.findall(r'"[^"]*"|\S+', values)])
        for name, shape, values in re.findall(r"(?s)(.+?) (\[[\d,]*\])([^\n]*)\n", text)
    }


def printed_by_python(shell, words):
    out = io.StringIO()
    with contextlib.redirect_stdout(out):
        exec(shell(f"snippet {words} --lang python").out, {"__name__": "__main__"})
    constants = {"nan": np.nan, "inf": np.inf}
    return {
        name: (json.loads(shape), np.array(eval(values, constants), object).ravel().tolist())
        for name, shape, values in re.findall(r"(?s)(.+?) (\[[\d, ]*\]) ([^\n]*)\n", out.getvalue())
    }
