"""Op libraries, packages and devices, and what happens when one is bad."""

import os
import shutil
import signal

import numpy as np
import pytest
from helpers import EXAMPLES, wait_until

X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
SCALE = X + 'node { name: "y" op: "Scale" input: "x" attr { key: "factor" value { f: 3 } } }'
PINNED = (
    X + 'node { name: "y" op: "Neg" input: "x" device: "/device:TOY:0" attr { key: "T" value { type: DT_FLOAT } } }'
)


@pytest.fixture(autouse=True)
def graphs(tmp_path):
    (tmp_path / "scale.pbtxt").write_text(SCALE)
    (tmp_path / "pinned.pbtxt").write_text(PINNED)
    shutil.copy(EXAMPLES / "pipeline.pbtxt", tmp_path)


def kill_library(shell):
    worker = shell.workspace.worker()
    os.kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: not worker.alive)


def test_one_shot(tfsh, build):
    assert tfsh("run", "scale.pbtxt", "x=[1,2]", "--plugin", build("ops"), "--json").outputs == {"y": [3, 6]}


def test_named_session_finds_a_plugin_in_its_clients_folder(session, build, tmp_path):
    session("start", "scale.pbtxt")
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(build("ops"), tmp_path / "elsewhere")
    session("plugin", "load", "ops.so", cwd=tmp_path / "elsewhere")
    assert session("run", "x=2", "--json").outputs == {"y": 6}


def test_each_failed_run_is_cured_by_a_plugin(own_shell, build):
    assert "--plugin" in own_shell("load scale.pbtxt; run x=1", status=3).err
    (added,) = own_shell(f"plugin load {build('ops', '-DOP_ONLY')} --json").json["plugins"]
    assert (added["kind"], added["ops"], added["kernels"]) == ("ops", ["Scale"], [])
    assert "no kernel for Scale" in own_shell("run x=1", status=3).err
    (added,) = own_shell(f"plugin load {build('ops', '-DKERNEL_ONLY')} --json").json["plugins"]
    assert (added["ops"], added["kernels"]) == ([], [{"op": "Scale", "device": "CPU"}])
    assert own_shell("run x=1 --json").outputs == {"y": 3}
    assert own_shell("op Scale [4.0] --json").outputs == {"y": [8]}

    # A second kernel for the same nodes would make them unrunnable.
    assert "already has a kernel for Scale" in own_shell(f"plugin load {build('ops')}", status=2).err
    assert own_shell("run x=2 --json").outputs == {"y": 6}
    assert len(own_shell("plugin list --json").json["plugins"]) == 2


def test_plugins_come_back_unless_they_no_longer_load(own_shell, build, tmp_path):
    fickle = build("crash", f'-DWHEN="{tmp_path}/trigger"')
    loaded = own_shell(f"load scale.pbtxt --plugin {fickle} --plugin {build('ops')}")
    assert "crash.so is loaded, but added nothing" in loaded.err
    assert own_shell("reset --restart; run x=1 --json").outputs == {"y": 3}
    (tmp_path / "trigger").touch()
    kill_library(own_shell)
    result = own_shell("run x=2 --json")
    assert result.outputs == {"y": 6}
    assert "crash.so is no longer loaded" in result.err
    assert [each["name"] for each in own_shell("plugin list --json").json["plugins"]] == ["ops.so"]
    assert own_shell.workspace.options.plugins == (str(build("ops")),)


@pytest.mark.parametrize(
    ("source", "flag", "words"),
    [
        ("crash", "-g", "crashed (Segmentation fault"),
        ("ops", '-DSPEC="x float"', 'Input("x float")'),
        ("device", "-DSTRUCT_SIZE=0", "struct_size"),
        ("filesystem", "-DABI=7", "ABI (7)"),
    ],
)
def test_a_bad_library_costs_nothing(module_shell, build, source, flag, words):
    module_shell("load pipeline.pbtxt; enqueue 0 [1,2,3]")
    pid = module_shell.workspace.worker().pid
    bad = build(source, flag, '-DROOT="."')
    error = module_shell(f"plugin load {bad}", status=3).err
    assert f"cannot load {source}.so" in error and words in error
    assert len(error.splitlines()) <= 3
    assert module_shell("dequeue 0 --timeout 5 --json").json["elements"][0][0]["values"] == [1, 2, 3]
    assert module_shell.workspace.worker().pid == pid
    assert module_shell("plugin list --json").json == {"plugins": []}


def test_all_or_none_and_a_time_limit(module_shell, build):
    module_shell(f"plugin load {build('ops')} {build('crash', '-DHANG')} --timeout 2", status=124)
    assert module_shell("plugin list --json").json == {"plugins": []}
    assert "Scale" not in module_shell.workspace.registry().ops


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("plugin load scale.pbtxt", "is not a shared library"),
        ("plugin load empty.so", "is not a shared library"),
        ("plugin load emty.so", "empty.so"),
        ("plugin load no_such_package", "no file or installed package"),
        ("plugin load tensorflow", "the library itself"),
        ("plugin load ./", "holds no TensorFlow plugin"),
        ("plugin load ops.py", "plugin python ops.py"),
        ("plugin python empty.so", "is not a .py file"),
        ("plugin load empty.so --device --filesystem", "cannot be combined"),
        ("load pipeline.pbtxt --plugin empty.so", "is not a shared library"),
    ],
)
def test_refusals(module_shell, tmp_path, line, words):
    (tmp_path / "empty.so").touch()
    assert words in module_shell(line, status=2).err


def test_a_library_of_another_kind_or_cut_off(module_shell, build, tmp_path):
    assert "not a filesystem plugin" in module_shell(f"plugin load --filesystem {build('ops')}", status=2).err
    (tmp_path / "cut.so").write_bytes(build("ops").read_bytes()[:40])
    assert "cannot load cut.so" in module_shell("plugin load cut.so", status=3).err
    assert module_shell("plugin list --json").json == {"plugins": []}


def test_devices_names_the_plugins_that_python_would_load(own_shell, build, tmp_path, monkeypatch):
    folder = tmp_path / "it's/site-packages/tensorflow-plugins"
    folder.mkdir(parents=True)
    shutil.copy(build("device"), folder)
    monkeypatch.syspath_prepend(folder.parent)
    option = own_shell("devices").out.splitlines()[-1]
    after = own_shell(f"load {option}; devices --json").json
    assert "TOY" in [each["type"] for each in after["devices"]] and after["unloaded_plugins"] == []


def test_a_package_is_not_imported(own_shell, build, tmp_path, monkeypatch):
    package = tmp_path / "site" / "toy_ops"
    (package / "python").mkdir(parents=True)
    (package / "__init__.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    shutil.copy(build("ops"), package / "python" / "_scale.so")
    shutil.copy(build("crash", "-g", '-DROOT="."'), package / "_no_plugin.so")
    monkeypatch.syspath_prepend(package.parent)
    (added,) = own_shell("plugin load toy-ops --json").json["plugins"]
    assert (added["libraries"], added["ops"]) == ([str(package / "python" / "_scale.so")], ["Scale"])
    assert own_shell("load scale.pbtxt --plugin toy_ops; run x=1 --json").outputs == {"y": 3}
    assert len(own_shell.workspace.plugins) == 1
    assert not (tmp_path / "imported").exists()


def test_adding_a_plugin_keeps_the_session(own_shell, build):
    own_shell(f"load pipeline.pbtxt; enqueue 0 [1,2,3]; load --plugin {build('ops')}")
    assert "`reset`" in own_shell(f"plugin load --device {build('device')}").err
    assert own_shell("dequeue 0 --timeout 5 --json").json["elements"][0][0]["values"] == [1, 2, 3]
    assert [each["type"] for each in own_shell("reset; devices --json").json["devices"]] == ["CPU", "TOY"]


def test_a_device_runs_what_is_pinned_to_it(own_shell, build):
    own_shell("op Neg [1.0]; load pinned.pbtxt; run x=1", status=3)
    (added,) = own_shell(f"plugin load --device {build('device')} --json").json["plugins"]
    assert [(each["name"].rpartition("/")[2], each["type"]) for each in added["devices"]] == [("device:TOY:0", "TOY")]
    assert added["kernels"] == [{"op": "Neg", "device": "TOY"}]
    assert np.array_equal(own_shell("run x=range(1000) --json").array("y"), -np.arange(1000))
    assert own_shell("op Neg [2.0] --device /device:TOY:0 --json").outputs == {"y": [-2]}


def test_says_when_no_device_appears(own_shell, build):
    shown = own_shell(f"plugin load --device {build('device', '-DCOUNT=0')} {build('ops')}").out
    assert "no device appeared: it found none" in shown
    assert "no device appeared: it is not a device plugin" in shown
