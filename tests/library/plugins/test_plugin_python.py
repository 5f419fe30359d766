"""Ops and kernels written with numpy."""

import shutil

import numpy as np
import pytest
from helpers import EXAMPLES

PLUGIN = """
import sys
import numpy as np
from toy_neighbour import ANSWER

class Echo:
    inputs, outputs, attrs = ["x: T"], ["y: T"], ["T: type"]
    def compute(self, x):
        return x

class Attrs:
    outputs = ["text: string"]
    attrs = [
        "i: int = -3", "f: float = 0.5", "b: bool = false", "s: string = 'a'", "t: type = DT_INT64",
        "shape: shape = { unknown_rank: true }", "ints: list(int) = [1, -2]", "floats: list(float) = []",
        "bools: list(bool) = [true, false]", "words: list(string) = ['x', '']", "types: list(type) = [DT_STRING]",
        "shapes: list(shape) = [{ dim { size: -1 } dim { size: 0 } }, {}]",
        "table: tensor = { dtype: DT_INT32 tensor_shape { dim { size: 2 } } int_val: 7 }",
    ]
    def __init__(self, attrs):
        if attrs["i"] == 13:
            raise KeyError("unlucky")
        self.attrs = attrs
    def compute(self):
        return repr({key: each.tolist() if key == "table" else each for key, each in self.attrs.items()})

class Lists:
    inputs = ["parts: N * float", "step: float"]
    outputs = ["total: float", "moved: N * float"]
    attrs = ["N: int"]
    def compute(self, parts, step):
        for part in parts:
            part += step
        return sum(parts), parts

class Misbehave:
    inputs, outputs = ["how: string"], ["a: uint8", "b: string"]
    def compute(self, how):
        how = how.item().decode()
        if how == "exit":
            sys.exit(4)
        if how == "raise":
            raise RuntimeError(f"bad\\nrows [[1 2]] {ANSWER}")
        return {"fine": (2.0, "é"), "one": 1, "three": (1, "", 3), "large": (256, ""), "fraction": (0.5, ""),
                "none": (None, ""), "number": (1, 2)}[how]

class Callback:
    def compute(self, inputs):
        return [np.float32(len(inputs))]

OPS = {"Toy>Echo": Echo, "Attrs": Attrs, "Lists": Lists, "Misbehave": Misbehave, "PyFunc": Callback}
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    (folder / "toy_neighbour.py").write_text("ANSWER = 42")
    (folder / "toys.py").write_text(PLUGIN)
    return folder / "toys.py"


@pytest.fixture
def toys(module_shell, plugin):
    module_shell(f"plugin python {plugin}")
    return module_shell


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


@pytest.mark.parametrize(
    "value",
    [
        *("[[1.5, nan]]", "true", '["", "a", b"\\xff\\x00"]', "int64([-9007199254740993])", "complex64([1, 2])"),
        *("bfloat16([0.5, 3])", "float32(zeros(0,3))", "uint8(7)", "range(20000)"),
    ],
)
def test_tensors_arrive_and_leave_unchanged(toys, value):
    assert (
        toys(f"op 'Toy>Echo' {value} --json").json["outputs"]["y"]
        == toys(f"op Identity {value} --json").json["outputs"]["output"]
    )


def test_attributes(toys):
    defaults = {
        "i": -3,
        "f": 0.5,
        "b": False,
        "s": b"a",
        "t": np.dtype("int64"),
        "shape": None,
        "ints": [1, -2],
        "floats": [],
        "bools": [True, False],
        "words": [b"x", b""],
        "types": [np.dtype(object)],
        "shapes": [(None, 0), ()],
        "table": [7, 7],
    }
    assert toys("op Attrs --json").outputs["text"] == repr(defaults)
    given = "--attr i=0 --attr b=true --attr shape=[2,?] --attr floats=[1,2.5] --attr table=[[1.0]] --attr ints=[]"
    changed = {"i": 0, "b": True, "shape": (2, None), "floats": [1.0, 2.5], "table": [[1.0]], "ints": []}
    assert toys(f"op Attrs {given} --json").outputs["text"] == repr({**defaults, **changed})


def test_lists_of_tensors_whose_changes_stay_in_the_kernel(toys, tmp_path):
    (tmp_path / "lists.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "all" op: "Lists" input: ["x", "x", "x"] attr { key: "N" value { i: 2 } } }
        node { name: "after" op: "Identity" input: ["x", "^all"] attr { key: "T" value { type: DT_FLOAT } } }""")
    outputs = toys("load lists.pbtxt; run all:0 all:1 all:2 after x=[1] --json").outputs
    assert outputs == {"all:0": [4], "all:1": [2], "all:2": [2], "after": [1]}


@pytest.mark.parametrize(
    ("how", "code", "words"),
    [
        ("raise", "UNKNOWN", "Misbehave raised RuntimeError: bad rows [[1 2]] 42 (toys.py, line 43)"),
        ("exit", "UNKNOWN", "SystemExit: 4"),
        ("one", "INVALID_ARGUMENT", "2 arrays, not int"),
        ("three", "INVALID_ARGUMENT", "2 arrays, not 3"),
        ("large", "INVALID_ARGUMENT", "output a of Misbehave is uint8"),
        ("fraction", "INVALID_ARGUMENT", "output a of Misbehave is uint8"),
        ("none", "INVALID_ARGUMENT", "gave NoneType"),
        ("number", "INVALID_ARGUMENT", "output b of Misbehave is a string tensor"),
    ],
)
def test_a_failure_is_a_status(toys, how, code, words):
    error = toys(f'op Misbehave "{how}"', status=3).err
    assert words in error and f"({code})" in error
    assert toys('op Misbehave "fine" --json').outputs == {"a": 2, "b": "é"}


def test_a_failure_in_init(toys):
    assert "KeyError: 'unlucky'" in toys("op Attrs --attr i=13", status=3).err


def test_a_kernel_for_an_op_that_lacks_one(toys, tmp_path):
    (tmp_path / "callback.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "PyFunc" input: ["x", "x"] attr { key: "token" value { s: "pyfunc_0" } }
               attr { key: "Tin" value { list { type: [DT_FLOAT, DT_FLOAT] } } }
               attr { key: "Tout" value { list { type: DT_FLOAT } } } }""")
    assert toys("load callback.pbtxt; run x=1 --json").outputs == {"y": 2}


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
