"""run and call, against tf.compat.v1.Session."""

import os
import shutil
import signal
import threading

import numpy as np
import pytest
from graphs import frozen, linear, saved_model_oracle
from helpers import EXAMPLES, wait_until

STEPS = f"load {EXAMPLES}/steps.pbtxt"


def test_a_cnn_gives_tensorflows_answer(shell, tf, demo, tmp_path):
    image = np.random.default_rng(1).random((20, 32, 32, 3), "float32")  # large enough to travel apart from its frame
    np.save(tmp_path / "image.npy", image)
    expected = saved_model_oracle(tf, demo / "cnn", {"image": image})["scores"]
    np.testing.assert_allclose(
        shell(f"load {demo}/cnn; run image=@image.npy --json").array("scores"), expected, 1e-4, 1e-6
    )
    np.testing.assert_allclose(shell("call classify @image.npy --json").array("identity"), expected, 1e-4, 1e-6)


def test_training_steps(shell, tf, tmp_path):
    with frozen(tf, tmp_path / "g.pb") as graph:
        x, w, y = linear(tf)
        train = tf.compat.v1.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_sum(y * y), name="train")
        init = tf.compat.v1.global_variables_initializer()
    with tf.compat.v1.Session(graph=graph) as session:
        session.run(init)
        for _ in range(5):
            session.run(train, {x: [[1, 2]]})
        expected = session.run(w)
    shell("load g.pb; run ^init; run -t train x=[[1,2]]; run ^train x=[[1,2]] --repeat 4")
    np.testing.assert_allclose(shell("run w --json").array("w"), expected, rtol=1e-6)
    assert shell("run y w=[[0],[0]] b=[9] x=ones --json").outputs == {"y": [[9]]}  # feeding a ref dtype
    assert "has no value" in shell("reset; run w", 3).err


def test_fetching_what_is_fed_and_fetching_twice(shell):
    assert shell(f"{STEPS}; run sum sum:0 a a=1 b=2 --json").outputs == {"sum": 3, "sum:0": 3, "a": 1}
    assert shell("run product sum=4 c=2 --json").outputs == {"product": 8}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run product", "3 feeds missing: a float32[...], b float32[...], c float32[...]"),
        ("run prodct a=1", "nearest: product"),
        ("run sum:1 a=1 b=1", "sum has 1 output"),
        ("run sum a=1 b=1 a:99999999=1", "has 1 output"),
        ("run sum:-1 a=1 b=1", "no tensor"),
        ("run sum a=1 a=2 b=1", "a is fed twice"),
        ("run sum a=1 a:0=2 b=1", "the same tensor"),
        ("run sum a=text b=1", "a"),
        ("run sum a = 1", "no spaces"),
        ("run ^nothing", "nothing"),
        ("run sum b=1 a=zeros(-1)", "a"),
        ("run sum b=1 a=zeros(100000,100000,100000)", "limit"),
        (f"run sum b=1 a={'[' * 300}1{']' * 300}", "a"),
        ("run sum a=1 b=1 --expect total=1", "no result named 'total'"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_caught_before_the_library(shell, line, words):
    assert words in shell(f"{STEPS}; {line}", 2).err
    assert shell("run sum a=1 b=2 --raw").out == "3.0\n"


def test_declared_shapes_are_checked(shell, demo):
    assert "[?,2]" in shell(f"load {demo}/log; run x=[[1, 2, 3]]", 2).err


def test_old_placeholders_take_any_shape(shell, tmp_path):
    attrs = 'attr { key: "dtype" value { type: DT_INT32 } } attr { key: "shape" value { shape {} } }'
    node = f'node {{ name: "x" op: "Placeholder" {attrs} }}'
    (tmp_path / "old.pbtxt").write_text(node)
    (tmp_path / "new.pbtxt").write_text(node + "versions { producer: 22 }")
    assert shell("load old.pbtxt; run x x=[1,2] --json").outputs == {"x": [1, 2]}
    shell("load new.pbtxt; run x x=[1,2]", 2)


def test_failures_keep_their_status(shell):
    result = shell(f"{STEPS}; run inverse a=[[0]] b=[[0]] --json", 3)
    assert result.out == ""
    assert (
        result.err
        == '{"error": {"code": "INVALID_ARGUMENT", "message": "Input is not invertible.", "hint": "in node inverse"}}\n'
    )


def test_unknown_ops_are_all_named(shell, tmp_path):
    (tmp_path / "g.pbtxt").write_text(
        'node { name: "a" op: "Foo" } node { name: "b" op: "SentencepieceOp" input: "a" }'
    )
    message = shell("load g.pbtxt; run b", 3).err
    assert "Foo, SentencepieceOp" in message and "--plugin tensorflow_text" in message


def test_device_pins_are_never_lifted_unasked(shell, tf, tmp_path):
    with frozen(tf, tmp_path / "g.pb"), tf.device("/device:GPU:7"):
        tf.negative(tf.compat.v1.placeholder(tf.float32, name="x"), name="y")
    message = shell("load g.pb; run x=1", 3).err
    assert "pinned to /device:GPU:7" in message and "--soft-placement" in message
    for option in ("--soft-placement", "--clear-devices"):
        assert shell(f"load g.pb {option}; run x=1 --json").outputs == {"y": -1}


def test_assets_and_tables(shell, tf, tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    module = tf.Module()
    filler = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table, module.offset = tf.lookup.StaticHashTable(filler, -1), tf.constant([100], tf.int64)
    module.find = tf.function(
        lambda word: module.table.lookup(word) + module.offset, input_signature=[tf.TensorSpec([1], tf.string)]
    )
    tf.saved_model.save(module, str(tmp_path / "m"), module.find)
    tf.saved_model.save(module, str(tmp_path / "no-signature"), {})
    (tmp_path / "words.txt").unlink()
    for options in ("", "--clear-devices"):  # the C loader, and ours
        assert shell(f'load m {options}; run word=["dog"] --json').outputs == {"output_0": [101]}
    name = next(
        each["name"]
        for each in shell("load no-signature; funcs lambda --json").json["functions"]
        if each["captures"] > 1
    )
    assert list(shell(f'call {name} ["dog"] --json').outputs.values()) == [[101]]


def test_examples_take_the_parsers_types(shell, tf, tmp_path):
    with frozen(tf, tmp_path / "g.pb"):
        features = {"age": tf.io.FixedLenFeature([], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}
        parsed = tf.io.parse_example(tf.compat.v1.placeholder(tf.string, [None], name="rows"), features)
        tf.add(parsed["age"], tf.cast(tf.sparse.reduce_sum(parsed["tags"], 1), tf.float32), name="y")
    assert shell('load g.pb; run y rows=example([{"age": 31, "tags": [1, 2]}, {"age": 5}]) --json').outputs == {
        "y": [34, 5]
    }


def test_polymorphic_calls(shell):
    shell(f"load {EXAMPLES}/library.pbtxt")
    for arguments, dtype, value in (
        ("2 3 1", "int32", 7),
        ("2 shift=0.5 3", "float32", 6.5),
        ("2 3 1 --attr T=double", "float64", 7),
    ):
        assert shell(f"call Affine {arguments} --json").json["outputs"] == {
            "y": {"dtype": dtype, "shape": [], "values": value}
        }
    assert "2 arguments missing: scale, shift" in shell("call Affine 1", 2).err
    shell("call Affine a b c --attr T=string", 3)  # there is no such kernel
    assert shell("call Affine 1 1 1 --raw").out == "2\n"


def test_calls_use_the_sessions_variables(shell, tf, tmp_path):
    module = tf.Module()
    module.a, module.b = tf.Variable(1), tf.Variable(20)  # both are called 'Variable'

    @tf.function
    def inner(x):
        return module.b.assign_add(x)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def outer(x):
        return inner(x) * module.a

    module.outer = outer
    tf.saved_model.save(module, str(tmp_path / "m"), {})
    assert shell("load m; call outer 1 --raw; call outer x=2 --raw").out == "21\n23\n"


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ('op: "Mul"', 'op: "Affine" input: "x"', 2, "recursive"),
        ('op: "Mul"', 'op: "Absent"', 3, "Absent"),
        ("shifted:z:0", "gone:z:0", 3, "gone"),
    ],
)
def test_a_faulty_function_harms_nothing(shell, tmp_path, old, new, status, words):
    (tmp_path / "bad.pbtxt").write_text((EXAMPLES / "library.pbtxt").read_text().replace(old, new))
    assert words in shell(f"{STEPS}; run sum a=1 b=1; load --functions bad.pbtxt; call Affine 1 2 3", status).err
    assert shell("run sum a=1 b=2 --raw").out == "3.0\n"


def test_saving_comparing_and_storing(shell, tmp_path):
    shell(f"{STEPS}; let v=[1, 2]; run sum product a=$v b=$v[0] c=2 -o out.npz")
    assert {name: each.tolist() for name, each in np.load(tmp_path / "out.npz").items()} == {
        "sum": [2, 3],
        "product": [4, 6],
    }
    assert "--force" in shell("run sum a=1 b=1 -o out.npz", 2).err
    assert shell("run product @out.npz[sum]", None).status == 2
    shell("run product sum=$sum c=2 --expect product=@out.npz[product]")
    assert "product[1] is 6.0, not 7.0" in shell("run product sum=[2,3] c=2 --expect product=[4,7]", 1).out
    shell("run product sum=[2,3] c=2 --expect product=[4,7] --atol 1")
    shell("run product sum=[2,3] c=2 --expect product=[4]", 1)
    (tmp_path / "feeds.json").write_text('{"a": 1, "b": [1, 2]}')
    assert shell("run sum @feeds.json --raw; save again.npy; print @again.npy --raw").out.count("[2.0,3.0]") == 2


def test_names_of_saved_values(shell, tmp_path):
    shell("save out/ a/b=1 a_b=2; save out.npz a/b=1")
    assert (np.load(tmp_path / "out/a_b.npy"), np.load(tmp_path / "out/a_b-2.npy")) == (2, 1)
    assert shell("print @./out.npz[a/b] --json").outputs == {"out.npz[a/b]": 1}


def test_awkward_values(shell, tmp_path):
    (tmp_path / "pandas.csv").write_text("0,1\n1.5,2.5\n")
    assert "may be a header" in shell("print @pandas.csv", 2).err
    assert "no numbers" in shell("plot zeros(2,0,3)", 2).err


def test_a_folder_that_looks_like_a_pattern(shell, demo, tmp_path):
    shutil.copytree(demo / "log", tmp_path / "log [v1]")
    assert "as a pattern" in shell("load 'log [v1]'; run x=ones", 3).err


def test_a_model_can_print(shell, tf, tmp_path):
    with frozen(tf, tmp_path / "g.pb"):
        tf.group(tf.print("hello\x1b[2J", 3), name="say")
    assert shell("load g.pb; run ^say").err == "hello\\x1b[2J 3\n"


def test_the_library_dies(own_shell, tf, tmp_path):
    with frozen(tf, tmp_path / "g.pb"):
        tf.raw_ops.Abort(error_msg="out of cheese", name="die")
        tf.identity(tf.Variable(1, name="v"), name="y")
    own_shell("load g.pb --init; let kept=[7]; assign v 5")
    message = own_shell("run ^die", 3).err
    assert "crashed" in message and "out of cheese" in message and "lost: changes to variables (v)" in message
    assert own_shell("run y --raw; print $kept --raw").out == "1\n[7]\n"


def test_the_library_is_killed_while_blocked(own_shell):
    own_shell(f"load {EXAMPLES}/pipeline.pbtxt; queue new 7 --dtype int32; enqueue 7 1")
    pid = own_shell.workspace.worker().pid

    def kill():
        wait_until(lambda: own_shell.current.cancel.shields)
        os.kill(pid, signal.SIGKILL)

    own_shell("queue list")
    threading.Thread(target=kill).start()
    assert "the contents of queues (0, 1, 7)" in own_shell("run take", 3).err
    assert own_shell("enqueue 7 2; dequeue 7 --raw").out == "2\n"
