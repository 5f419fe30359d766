"""Loading ops and kernels that are written with numpy."""

import shutil

import pytest
from helpers import EXAMPLES


@pytest.fixture
def sensor(tmp_path):
    for name in ("ops.py", "sensor.pbtxt"):
        shutil.copy(EXAMPLES / name, tmp_path)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def", "SyntaxError"),
        ("import no_such_module", "No module named 'no_such_module' (bad.py, line 3)"),
        ("ops = {'A': A}", "must define OPS"),
        ("OPS = {'lower': A}", "CamelCase"),
        ("OPS = {'A': A()}", "must be a class"),
        ("OPS = {'Neg': A}", "already has Neg, with a CPU kernel"),
        ("OPS = {'A': A}", "needs inputs and outputs"),
        ("A.inputs = 'x: float'; OPS = {'A': A}", "list of strings"),
        ("A.inputs = ['x: resource']; OPS = {'A': A}", "cannot use resources"),
        ("A.inputs = ['x: float', 'y: float']; OPS = {'A': A}", "needs compute(self, x, y)"),
        ("A.inputs = ['x: flaot']; OPS = {'A': A}", "unknown attr 'flaot' from Input(\"x: flaot\") for Op A"),
        ("A.inputs = ['x: float']; A.attrs = ['x: int']; OPS = {'A': A}", "Duplicate name: x"),
    ],
)
def test_a_mistake_costs_nothing(module_shell, tmp_path, body, words):
    (tmp_path / "bad.py").write_text(f"class A:\n    def compute(self, x): pass\n{body}\n")
    worker, before = module_shell.workspace.worker(), list(module_shell.workspace.plugins)
    error = module_shell("plugin python bad.py", status=2).err
    assert "cannot load bad.py" in error and words in error
    assert worker.alive and module_shell.workspace.plugins == before


def test_state_belongs_to_a_node_of_a_session(own_shell, sensor):
    own_shell("load sensor.pbtxt; run x=1", status=3)
    assert own_shell("plugin python ops.py --json").json["plugins"][0]["ops"] == ["Limit", "RunningMean"]
    assert own_shell("run x=[2,50] --json").outputs == {"power": [4, 100]}
    assert own_shell("run mean limited:1 x=[4,0] --json").outputs == {"mean": [3, 5], "limited:1": 0}
    assert "x holds NaN (ops.py, line" in own_shell("run x=nan", status=3).err
    assert own_shell("run mean x=[6,2] --json").outputs == {"mean": [4, 4]}
    assert own_shell("reset; run mean x=[6,2] --json").outputs == {"mean": [6, 2]}


def test_an_edit_takes_effect_only_when_it_is_loaded(own_shell, sensor, tmp_path):
    own_shell("load sensor.pbtxt --plugin ops.py")
    file, worker = tmp_path / "ops.py", own_shell.workspace.worker()
    own_shell("plugin python ops.py")
    assert worker.alive
    source = file.read_text()
    file.write_text(source + "(")
    own_shell("plugin python ops.py", status=2)
    assert own_shell("reset --restart; run mean x=4 --json").outputs == {"mean": 4}
    file.write_text(source.replace("self.total / self.count", "-self.total"))
    assert "restarted to load the new ops.py" in own_shell("plugin python ops.py").err
    assert own_shell("run mean x=4 --json").outputs == {"mean": -4}


def test_a_stand_in_inside_a_saved_model(tf, tfsh, sensor, tmp_path):
    """The model is exported with a builtin op, which is then renamed to the plugin's."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    module = tf.Module()
    module.weight = tf.Variable([2.0, 3.0])
    module.serve = tf.function(lambda x: tf.sin(x) * module.weight, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path / "model"), signatures=module.serve)
    file = tmp_path / "model" / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in (node for node in function.node_def if node.op == "Sin"):
            node.op = "Limit"
    file.write_bytes(saved.SerializeToString())
    expected = {"output_0": (tf.clip_by_value([0.5, -7], -1, 1) * module.weight).numpy().tolist()}
    assert tfsh("run", "model", "x=[0.5,-7]", "--plugin", "ops.py", "--json").outputs == expected
    lines = "run x=[0.5,-7]; plugin python ops.py; run x=[0.5,-7]"
    cured = tfsh("model", "--keep-going", "--json", "-c", lines, status=3)
    assert "Limit" in cured.err and cured.outputs == expected
