"""The executable: one-shots, scripts, exit statuses and pipes."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from graphs import endless_loop, frozen
from helpers import EXAMPLES, TFSH, children, is_running, start_tfsh, wait_until

from tfsh._commands import find_command
from tfsh._errors import InputError
from tfsh._runtime.workspace import Workspace
from tfsh._shell.dispatch import CommandShell
from tfsh._shell.words import statements
from tfsh._views.terminal.console import ClientConsole

STEPS = EXAMPLES / "steps.pbtxt"


def test_one_shot_is_quiet(tfsh):
    result = tfsh("--json", "run", STEPS, "sum", "a=[1, -2]", "b=-inf")
    assert (result.outputs, result.err) == ({"sum": ["-Infinity", "-Infinity"]}, "")
    assert tfsh("run", STEPS, "sum", "a=@-", "b=1", "--raw", input="[1, 2]").out == "[2.0,3.0]\n"


def test_verbose_shows_the_log(tfsh, demo):
    assert "SavedModel" in tfsh("run", demo / "log", "x=ones", "-v").err


@pytest.mark.parametrize("line", ["ls {}", "ls {} & wait"])
def test_verbose_shows_the_traceback_of_an_internal_error(monkeypatch, capfd, line):
    def inner_step():
        raise KeyError("lost")

    def errors_of(option):
        assert CommandShell(Workspace(), ClientConsole()).run_lines([line.format(option)]) == 3
        return capfd.readouterr().err

    monkeypatch.setattr(find_command("ls"), "handler", lambda context, args: inner_step())
    verbose = errors_of("-v")
    for text in ("internal error: KeyError", "Traceback (most recent call last)", "in _call_handler", "in inner_step"):
        assert text in verbose
    quiet = errors_of("")
    assert "add -v" in quiet and "Traceback" not in quiet


def test_scripts(tfsh, tmp_path):
    script = "let a=[1,  # first\n  2]; let b=2\r\n\nprint $a --raw\nprint $c\nprint $b --raw\nexit 9\n"
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "s.tfsh").write_bytes(script.encode(encoding))
        for result in (tfsh("-f", "s.tfsh", status=2), tfsh(input=script.encode(encoding), status=2)):
            assert result.out == "[1,2]\n" and "line 5" in result.err
    assert tfsh("-c", "print $c", "-c", "print 1 --raw", "--keep-going", status=2).out == "1\n"
    assert tfsh("-c", "print 0 --raw", "-f", "s.tfsh", "--keep-going", status=9).out == "0\n[1,2]\n2\n"


def test_exit_keeps_the_first_failure(tfsh):
    tfsh("--keep-going", input="print $absent\nexit\n", status=2)
    assert "0 to 255" in tfsh("-c", "exit 256", status=2).err


def test_a_job_that_nobody_waited_for_is_named(tfsh):
    assert (
        "job 1 (dequeue 0) was stopped before it finished" in tfsh(EXAMPLES / "pipeline.pbtxt", "-c", "dequeue 0 &").err
    )


def test_one_document_a_command(tfsh):
    lines = tfsh(STEPS, "--json", "-c", "let x=1; run sum a=$x b=1", "-c", "reset").out.splitlines()
    assert [list(json.loads(line)) for line in lines] == [["stored"], ["outputs"], []]


def test_a_script_that_sources_itself(shell, tmp_path):
    (tmp_path / "loop.tfsh").write_text("source loop.tfsh")
    assert "source itself" in shell("source loop.tfsh", 2).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inof", STEPS], "nearest: info"),
        ([STEPS, "info"], "the command comes before the model"),
        (["info"], "needs a model"),
        (["info", "absent.pb"], "no such file"),
        (["run", STEPS, "--jsno"], "nearest: --json"),
        (["run", STEPS, "--timeout", "soon"], "takes a number"),
        (["run", STEPS, "--timeout"], "needs a value"),
        (["prun", "setup", STEPS], "tfsh -s NAME start"),
        (["enqueue", EXAMPLES / "pipeline.pbtxt", "0", "1"], "would vanish"),
        (["-c", "print [1,"], "never closed"),
    ],
)
def test_bad_usage(tfsh, arguments, words):
    assert words in tfsh(*arguments, status=2).err


def test_without_a_library(tfsh, tmp_path):
    assert (
        "pip install tensorflow"
        in tfsh("run", STEPS, "sum", "a=1", "b=1", env={"TFSH_LIB": str(tmp_path)}, status=3).err
    )
    (tmp_path / "fake.so").write_text("not a library, and long enough to be read as one " * 4)
    assert "cannot load" in tfsh("run", STEPS, "sum", "a=1", "b=1", "--lib", "fake.so", status=3).err


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "g.pbtxt").write_text("".join(f'node {{ name: "{"n" * 200}{at}" op: "NoOp" }}' for at in range(2000)))
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{TFSH} ls g.pbtxt | head -1"], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr, done.stdout.count(b"\n")) == (0, b"", 1)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_library_ends_with_tfsh(tf, tmp_path, number, status):
    with frozen(tf, tmp_path / "g.pb"):
        endless_loop(tf)
        tf.constant(1, name="one")
    process = start_tfsh(tmp_path / "g.pb", "-c", "run one --raw; run endless")
    assert process.stdout.readline() == "1\n"
    (worker,) = children(process.pid)
    os.kill(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    wait_until(lambda: not is_running(worker))


def test_python_dash_m(tmp_path):
    assert subprocess.check_output([sys.executable, "-m", "tfsh", "--version"], cwd=tmp_path).startswith(b"tfsh 0.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run x=[[1, 2], [3, 4]] y # note", [["run", "x=[[1, 2], [3, 4]]", "y"]]),
        ('a s="b; #c" ; d', [["a", 's="b; #c"'], ["d"]]),
        ('a example({"k": ")"}) b#c', [["a", 'example({"k": ")"})', "b#c"]]),
        ("a [1,\n2] \\\n b\nc", [["a", "[1,\n2]", "b"], ["c"]]),
        ("a Addons>Op & b", [["a", "Addons>Op"], ["b"]]),
        (";; \n", []),
    ],
)
def test_words(text, expected):
    assert [[word.raw for word in each.words] for each in statements(text)] == expected


@pytest.mark.parametrize("text", ['a "b', "a [b", "& a", "a && b", "a >", "| a"])
def test_bad_words(text):
    with pytest.raises(InputError):
        statements(text)


def test_a_failed_check_exits_1_even_if_the_pipe_closes(demo):
    reading, writing = os.pipe()
    os.close(reading)
    try:
        assert (
            subprocess.run(
                [TFSH, "diff", "cnn", "cnn-v2", "--only", "structure,weights"], cwd=demo, stdout=writing
            ).returncode
            == 1
        )
        assert subprocess.run([TFSH, "info", "cnn"], cwd=demo, stdout=writing).returncode == 0
    finally:
        os.close(writing)


def test_a_model_runs_on_its_own_runtime_whatever_its_name_suggests(tfsh, demo, tmp_path):
    shutil.copytree(demo / "cnn", tmp_path / "cnn.onnx")
    misnamed = tfsh("run", "cnn.onnx", "image=ones", "--json")
    assert misnamed.outputs == tfsh("run", demo / "cnn", "image=ones", "--json").outputs
