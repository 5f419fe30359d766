"""Every example in the help, the README and docs/ runs, in a copy of the demo folder."""

import os
import re
import subprocess

import pytest
from helpers import ROOT, Result

from tfsh._commands import MODULES, find_command

MODELS = {"Partial runs": "steps.pbtxt", "Queues": "pipeline.pbtxt", "Jobs": "pipeline.pbtxt"}
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```console" in path.read_text()]


def bash(line, cwd):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    return Result(done.returncode, done.stdout, f"{done.stderr}in: {line}")


@pytest.mark.parametrize("name", sorted(set(MODULES) - {"exit"}))
def test_help_examples(name, in_demo, own_shell):
    """Those that start with `tfsh` are for a Unix shell. One marked '# needs ...' is left to its feature's tests."""
    command = find_command(name)
    examples = command.all_examples
    assert examples
    own_shell(f"load {MODELS.get(command.group, 'cnn --functions library.pbtxt')}")
    for example in (each for each in examples if "# needs" not in each):
        result = bash(example, in_demo) if example.startswith("tfsh ") else own_shell(example, status=None)
        assert result.expect(None).status in (0, 1), f"{example}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_manual(page, in_demo, own_shell):
    """In a console block, `$ LINE` is for bash, and `tfsh MODEL› LINE` for the prompt, on one workspace a page.

    A command exits 0, unless it ends in '# exit N' or the page shows it giving an error.
    """
    blocks = re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
    steps = re.findall(
        r"^(?:\$|tfsh ?([\w.-]*)›) (.*)\n((?:(?!\$ |tfsh ?[\w.-]*›).*\n)*)", "".join(blocks), re.MULTILINE
    )
    marks = re.findall(r"^(\$|tfsh ?[\w.-]*›) ", "".join(blocks), re.MULTILINE)
    assert steps
    for mark, (model, line, shown) in zip(marks, steps, strict=True):
        if mark != "$" and model and own_shell.workspace.model.name != model:
            own_shell(f"load {model if os.path.exists(in_demo / model) else f'{model}.pbtxt'}")
        result = (bash(line, in_demo) if mark == "$" else own_shell(line, status=None)).expect(None)
        if error := re.search(r"^error: .*", shown, re.MULTILINE):
            assert error[0] in result.err.replace(f"{in_demo}/", "")
        else:
            declared = re.search(r"# exit (\d+)$", line)
            assert result.status == (int(declared[1]) if declared else 0), f"{line}\n{result.err}"
