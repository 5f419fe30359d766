"""`op` against tf.raw_ops, and the registry that describes the ops."""

import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pytest

F = np.array([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]], "float32")
I = np.array([[3, 1, 2], [7, 7, 0]], "int32")  # noqa: E741
IMAGE = np.arange(32, dtype="float32").reshape(1, 4, 4, 2) / 8
WORDS = ["a b", "Crème brûlée"]

# An op, its inputs (a tuple is a list input), and its attributes as Python takes them.
CASES = [
    *((op, [F], {}) for op in "Abs Neg Exp Sigmoid Tanh Relu Softmax Floor Sign Square ZerosLike Rank IsNan".split()),  # noqa: SIM905
    *((op, [F, F[0]], {}) for op in "AddV2 Sub Mul RealDiv Maximum Less Equal SquaredDifference BiasAdd".split()),  # noqa: SIM905
    *((op, [I, 2], {}) for op in "FloorDiv FloorMod BitwiseAnd LeftShift Pow".split()),  # noqa: SIM905
    ("MatMul", [F, F], {"transpose_b": True}),
    ("Sum", [F, [1]], {"keep_dims": True}),
    ("ArgMax", [F, 1], {"output_type": "int32"}),
    ("Shape", [F], {"out_type": "int64"}),
    ("Cast", [F], {"DstT": "float16"}),
    ("Bitcast", [F], {"type": "uint8"}),
    ("LeakyRelu", [F], {"alpha": 0.125}),
    ("Cumsum", [I, 1], {"exclusive": True}),
    ("TopKV2", [F, 2], {}),
    ("UniqueWithCounts", [I.ravel()], {}),
    ("Qr", [F.T], {"full_matrices": True}),
    ("FFT", [F[0].astype("complex64")], {}),
    ("Complex", [F, F], {}),
    ("LogicalAnd", [F > 0, I > 2], {}),
    ("Where", [F > 0], {}),
    ("SelectV2", [F > 0, F, 0.5], {}),
    ("OneHot", [I[0], 4, 1.0, 0.0], {"axis": 0}),
    ("Range", [0, 10, 3], {}),
    ("Fill", [[2, 0], 7], {}),
    ("GatherV2", [F, [2, 0], 1], {}),
    ("Transpose", [I, [1, 0]], {}),
    ("AddN", [(F, F, F)], {}),
    ("Pack", [(I, I)], {"axis": 1}),
    ("ConcatV2", [(F, F[:1]), 0], {}),
    ("Concat", [1, (I, I, I)], {}),
    ("DynamicStitch", [([0, 2], [1]), (F, F[:1])], {}),
    ("IdentityN", [(F, I, "text")], {}),
    ("ShapeN", [(F, IMAGE)], {}),
    ("Split", [1, F], {"num_split": 3}),
    ("Unpack", [I], {"num": 2}),
    ("Conv2D", [IMAGE, IMAGE.reshape(2, 2, 2, 4)], {"strides": [1, 2, 2, 1], "padding": "SAME"}),
    ("MaxPool", [IMAGE], {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "VALID"}),
    ("Bucketize", [F], {"boundaries": [0.0, 1.5, 3.5]}),
    ("EnsureShape", [F], {"shape": [None, 3]}),
    ("Const", [], {"value": I, "dtype": "int32"}),
    ("StatelessRandomUniform", [[3], np.array([1, 2], "int64")], {"dtype": "float64"}),
    ("QuantizeV2", [F, -2.0, 4.0], {"T": "quint8"}),
    ("StringJoin", [(WORDS, "!")], {"separator": " - "}),
    ("StringUpper", [WORDS], {"encoding": "utf-8"}),
    ("StringSplitV2", [WORDS, " "], {}),
    ("StaticRegexReplace", [WORDS], {"pattern": "[ab]", "rewrite": ""}),
    ("AsString", [F], {"precision": 1}),
    ("DecodeRaw", ["abcd"], {"out_type": "int16"}),
    ("DecodeCSV", [["1,x", "2,y"], ([0], ["none"])], {}),
    (
        "ParseSingleExample",
        [b"\n\r\n\x0b\n\x01a\x12\x06\x1a\x04\n\x02\x01\x02", (np.array([0.5], "float32"),)],
        {"num_sparse": 1, "sparse_keys": ["a"], "dense_keys": ["b"], "sparse_types": ["int64"], "dense_shapes": [[1]]},
    ),
]


def literal(value):
    """As a user would type it."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}({value.tolist()})"
    return repr(value) if isinstance(value, bytes) else json.dumps(value)


@pytest.mark.parametrize(("op", "inputs", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_raw_ops(shell, tf, op, inputs, attrs):
    raw = getattr(tf.raw_ops, op)
    given = dict(zip(inspect.signature(raw).parameters, inputs, strict=False))
    given = {key: list(each) if isinstance(each, tuple) else each for key, each in given.items()}
    if op == "Const":  # Python cannot set a tensor attribute eagerly
        results = [tf.function(lambda: raw(value=tf.make_tensor_proto(attrs["value"]), dtype=attrs["dtype"]))()]
    else:
        results = tf.nest.flatten(raw(**given, **attrs))
    expected, dtypes = [each.numpy() for each in results], [each.dtype.name for each in results]
    words = [literal(each) for value in inputs for each in (value if isinstance(value, tuple) else [value])]
    shell(f"op {op} {' '.join(words)} {' '.join(f'--attr {key}={literal(each)}' for key, each in attrs.items())}")
    found = list(shell.workspace.recent.results.values())
    assert [each.dtype.name for each in found] == dtypes
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.shape == np.shape(wanted)
        if os.environ.get("TFSH_LIB") and actual.dtype.name == "float32":  # another build than the oracle's
            np.testing.assert_array_max_ulp(actual.array, wanted, 4)
        else:
            np.testing.assert_array_equal(actual.array, wanted)


def test_function_attributes(shell, tf, tmp_path):
    from tensorflow.core.framework.function_pb2 import FunctionDefLibrary

    spec = tf.TensorSpec([], "int32")
    bodies = [lambda n: n < 100, lambda n: n * 3, lambda n: -n]
    small, triple, minus = (tf.function(body).get_concrete_function(spec) for body in bodies)
    library = FunctionDefLibrary(function=[each.function_def for each in (small, triple, minus)])
    (tmp_path / "f.pb").write_bytes(library.SerializeToString())
    names = [each.name.decode() for each in (small, triple, minus)]
    shell("load f.pb")
    expected = tf.raw_ops.While(input=[tf.constant(2)], cond=small, body=triple)
    assert shell(f"op While 2 cond={names[0]} body={names[1]} --json").outputs == {"output:0": expected[0].numpy()}
    expected = tf.raw_ops.Case(branch_index=1, input=[tf.constant(2)], Tout=[tf.int32], branches=[triple, minus])
    found = shell(f"op Case 1 2 Tout=int32 branches=[{names[1]},{names[2]}] --json")
    assert found.outputs == {"output:0": expected[0].numpy()}


def test_the_cases_cover_every_kind_of_attribute(shell):
    """Only the TPU's ops have a list(bool), and none has a list(tensor); a function takes those below."""
    ops = shell.workspace.registry().ops
    kinds = {each.type for op, _, attrs in CASES for each in ops[op].attr if each.name in attrs}
    scalars = {"string", "int", "float", "type", "shape"}
    assert kinds >= {*scalars, "bool", "tensor", *(f"list({kind})" for kind in scalars)}
    assert len({case[0] for case in CASES}) >= 60


def test_rare_kinds_of_attribute(shell, tmp_path):
    (tmp_path / "f.pbtxt").write_text("""function { signature { name: "Rare" output_arg { name: "y" type: DT_INT32 }
        attr { name: "flags" type: "list(bool)" } attr { name: "tensors" type: "list(tensor)" }
        attr { name: "one" type: "tensor" } }
      node_def { name: "c" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
        attr { key: "value" value { placeholder: "one" } } }
      ret { key: "y" value: "c:output:0" } }""")
    line = "call Rare --eager --attr flags=[true,false] --attr tensors=[[1,2],3.5] --attr one=[4,5] --json"
    assert shell(f"load f.pbtxt; {line}").outputs == {"y": [4, 5]}


@pytest.mark.parametrize(
    ("line", "dtype", "values"),
    [
        ("Sqrt 4", "float32", 2),
        ("Mul 2 [1.5]", "float32", [3]),
        ("Mul int64(3) 2", "int64", 6),
        ("Mul 3 2 T=float64", "float64", 6),
        ("Sub y=1 x=5", "int32", 4),
        ("Sub 1 x=5", "int32", 4),
        ("ConcatV2 axis=0 values=[1] values=[2]", "int32", [1, 2]),
        ("StringLength 1234", "int32", 4),
        ("Neg -1e3", "float32", 1000),
    ],
)
def test_literals_take_a_type_that_fits(shell, line, dtype, values):
    (found,) = shell(f"op {line} --json").json["outputs"].values()
    assert (found["dtype"], found["values"]) == (dtype, values)


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("MatMul [[1]]", 2, "lacks 1 input: b"),
        ("MatMul 1 2 3", 2, "takes 2 inputs, not 3"),
        ("MatMul 1 2", 3, "ndims"),
        ("MatMul a=1 a=2", 2, "twice"),
        ("MatMul 1 2 transpos_a=true", 2, "transpose_a"),
        ("MatMul 1 2 --attr transpose_a=7", 2, "true"),
        ("MatMul true false", 2, "T is one of"),
        ("MatMul float32(1) float64(1)", 2, "a is float32 and b is float64"),
        ("MatMul int16([[1]]) int16([[1]])", 2, "cannot be int16"),
        ("Conv2D 1.0 1.0", 2, "--attr strides="),
        ("Conv2D 1.0 1.0 strides=1,1,1,1 padding=same", 2, "SAME"),
        ("AddN", 2, "at least 1 tensor"),
        ("AddN 1 2 N=3", 2, "3 tensors"),
        ("Split 0 [1] num_split=0", 2, "at least 1"),
        ("DynamicStitch 1 2 3", 2, "one length"),
        ("Const value=1.5 dtype=int32", 3, "mismatch"),
        ("ReadVariableOp 1", 2, "resource handle"),
        ("Cast 1 DstT=nonsense", 2, "nonsense"),
        ("While 1 cond=f body=g", 2, "no function"),
        ("Lgamma 1.0 T=bfloat16", 3, "no kernel"),
        ("Conv2DBackpropFilter 1.0 1 1.0 strides=[1] padding=SAME", 2, "strides needs 4 items, not 1"),
        ("DepthwiseConv2dNativeBackpropInput 1 1.0 1.0 strides=[] padding=SAME", 2, "strides needs 4 items, not 0"),
        ("Conv2DBackpropInput [[1]] 1.0 1.0 strides=1,1,1,1 padding=SAME", 2, "input_sizes must have rank 1, not 2"),
        ("Conv [[1.0]] [[1.0]] strides=1,1,1,1 padding=SAME batch_dims=-1", 2, "batch_dims is at least 0"),
        ("CombinedNonMaxSuppression 1 1 1 1 1 1", 2, "boxes must have rank 4, not 0"),
        ("LSTMBlockCell [1.0] 1 1 1 1 1 1 1", 2, "x must have rank 2, not 1"),
        ("XlaReplicaId", 2, "only inside a graph"),
    ],
)
def test_mistakes_come_with_the_signature(shell, line, status, says):
    pid = shell.workspace.worker().pid
    error = shell(f"op {line}", status=status).err
    assert says in error and f"it is {line.split()[0]}(" in error
    assert shell.workspace.worker().pid == pid


@pytest.mark.parametrize(
    "line", ["Abort", "_Arg T=float32 index=0", "Assign 1 1", "Switch 1 true", "Split 0 1 num_split=999999"]
)
def test_what_would_end_the_library_is_refused(shell, line):
    shell(f"op {line}", status=2)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("ResourceApplyAdagrad $single $half 1 [1]", "accum is a variable of float16, but T is float32"),
        ("ResourceScatterNdAdd $single [[0]] [1] T=int64", "ref is a variable of float32, but T is int64"),
        ("AssignVariableOp $half [1] dtype=float32", "but dtype is float32"),
    ],
)
def test_a_variable_of_another_dtype_is_refused(shell, line, says):
    for name, dtype in (("single", "float32"), ("half", "float16")):
        shell(f"op VarHandleOp dtype={dtype} shape=[1]; let {name}=$_; op AssignVariableOp ${name} [3]")
    assert says in shell(f"op {line}", status=2).err
    assert shell("op ReadVariableOp $single --raw").out == "[3.0]\n"


def test_show_and_ops(shell, demo):
    conv = shell("show Conv2D --json").json
    attrs = {each["name"]: each for each in conv["attrs"]}
    assert [each["name"] for each in conv["inputs"]] == ["input", "filter"]
    assert attrs["data_format"]["default"] == "NHWC" and "float32" in attrs["T"]["allowed"] and attrs["T"]["inferred"]
    assert {"T": ["float32"]} in [kernel["constraints"] for kernel in conv["kernels"]["CPU"]]
    assert "SAME VALID" in shell("show Conv2D").out
    assert [op["name"] for op in shell("ops 'batchmatmulv?' --json").json["ops"]] == ["BatchMatMulV2", "BatchMatMulV3"]
    assert "_FusedMatMul" in shell("ops MatMul --all").out and "_FusedMatMul" not in shell("ops MatMul").out
    assert "MatMul" in shell("show MatMull", status=2).err
    shell(f"load {demo / 'cnn'}")
    assert "kernels" in shell("show Sin --json").json and "kernels" not in shell("show Softmax --json").json
    assert "kernels" in shell("show Softmax --op --json").json
    assert "scores" in shell("show Scores", status=2).err


def test_a_cached_registry_needs_no_worker_or_numpy(tfsh):
    assert "transpose_a" in tfsh("show", "MatMul").out
    script = """if True:
        import sys
        from tfsh._tasks.look.ops import op_document
        from tfsh._commands.look import show, ops
        from tfsh._runtime.workspace import Workspace
        workspace = Workspace()
        assert op_document(workspace.registry(), "MatMul")["kernels"]
        assert workspace._worker is None and "numpy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_an_op_prints_is_shown(shell):
    assert shell("op PrintV2 hello").err == "hello\n"
