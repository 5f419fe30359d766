"""What a kernel that is written with numpy is given, and what becomes of its results and its exceptions."""

import numpy as np
import pytest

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
