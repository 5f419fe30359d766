"""Every example in the help, the README and docs/ runs in a copy of the demo folder, and prints what is shown."""

import os
import re
import subprocess
import sys

import manual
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
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    return Result(done.returncode, done.stdout, f"{done.stdout}in: {line}")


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
def test_manual(page, in_demo, own_shell, pytestconfig, monkeypatch, tmp_path_factory):
    """In a console block, `$ LINE` is for bash, and `tfsh MODEL› LINE` for the prompt, on one workspace a page.

    A command prints what the page shows. It exits 0, unless it ends in '# exit N' or gives an error.
    """
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    text, outdated = page.read_text(), {}
    for example in manual.examples(text):
        if example.for_bash:
            result = bash(example.line, in_demo).expect(None)
        else:
            if example.model and own_shell.workspace.model.name != example.model:
                own_shell(f"load {example.model}{'' if (in_demo / example.model).exists() else '.pbtxt'}")
            result = own_shell(example.line, status=None, merged=True)
        if sys.version_info < (3, 11) and "needs the extra `text`" in result.out:
            continue
        if "TFSH_LIB" in os.environ and re.search(r"\bjax\b", f"{example.model} {example.line}"):
            continue  # that export is too new for the standalone library
        if re.search(r"^error: ", example.shown, re.MULTILINE):
            assert result.status > 1, example.line
        else:
            declared = re.search(r"# exit (\d+)$", example.line)
            assert result.status == (int(declared[1]) if declared else 0), f"{example.line}\n{result.out}"
        printed = manual.as_shown(example, result.out, in_demo)
        if not manual.same_output(example.shown, printed):
            outdated[example] = printed
    if pytestconfig.getoption("manual") == "rewrite":
        page.write_text(manual.rewritten(text, outdated))
    elif pytestconfig.getoption("manual") == "compare":
        report = "".join(f"{each.line}\nshows:\n{each.shown}prints:\n{new}\n" for each, new in outdated.items())
        assert not outdated, f"{report}if the new output is right, run: make docs"


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("y  float32[2]  [0.9609 3]", "y  float32[2]  [0.9611 3]", True),
        ("y  float32[2]  [0.9609 3]", "y  float32[2]  [0.9 3]", False),
        ("y  float32[2]  [0.9609 3]", "y  float32[2]  [0.9609 4]", False),
        ("y  float32[2]  [0.9609 3]", "y  float32[2]  [0.9609 3]\nnote: more", False),
        ("load  339 ms", "load  1.2 s of it", False),
        ("latency  p50 406 µs  ▇▂", "latency  p50 1.2 ms  ▂▇", True),
        ("latency  p50 406 µs", "delay  p50 406 µs", False),
    ],
)
def test_only_timings_and_last_digits_may_differ_from_the_manual(shown, printed, same):
    assert manual.same_output(shown, printed) == same
