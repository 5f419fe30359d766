"""`check` as a gate: it refuses what `run` refuses, and warns where a run would mislead."""

import numpy as np
import pytest


def findings(result, key="warnings"):
    return {each["kind"]: each for each in result.json[key] if each["kind"] != "newer-producer"}


@pytest.fixture(scope="module")
def small(tf, tmp_path_factory):
    """A graph with a node of two outputs, one of none, and a call."""
    path = tmp_path_factory.mktemp("check") / "small.pb"
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], name="x")
        left, right = tf.split(tf.tanh(x, name="hidden"), 2, 1, name="halves")
        tf.identity(tf.function(lambda a: tf.exp(a, name="inner"), autograph=False)(left + right), name="y")
        tf.no_op(name="nothing")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    np.savez(path.parent / "good.npz", x=np.ones((1, 2), "float32"))
    np.savez(path.parent / "bad.npz", x=np.ones((1, 3), "float32"))
    return path


@pytest.mark.parametrize(
    ("words", "status"),
    [
        *[(f"{fetch} x=ones", 0) for fetch in ("halves:1", "inner:0", "^nothing", "nothing", "'*'")],
        *[(f"{fetch} x=ones", 2) for fetch in ("halves:2", "inner:1")],
        *[(f"y {feed}", 0) for feed in ("x=[[1,2]]", "hidden=ones", "inner=[[1]] x=ones", "@HERE/good.npz")],
        *[(f"y {feed}", 2) for feed in ("x=zeros(2,3)", "x=[[a,b]]", "x=@absent.npy", "@HERE/bad.npz")],
        *[(f"y {feed}", 2) for feed in ("hidden=ones(1,3)", "hidden:1=1")],
    ],
)
def test_names_and_feeds_are_refused_exactly_where_run_refuses_them(words, status, small, shell):
    words = words.replace("HERE", str(small.parent))
    shell(f"load {small}; check {words}", status=status)
    shell(f"run {words}", status=status)


def test_a_piped_feed_serves_both_the_check_and_the_run(small, tfsh):
    assert tfsh("check", small, "y", "x=@-", "--run", "--json", input="[[1,2]]").json["ran"] == ["(outputs)"]


def save_v1(tf, folder, build):
    """`build` is given the input, and returns the output and the main op."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], name="x")
        y, main_op = build(x)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y}, main_op)


def test_a_signature_may_name_an_output_that_does_not_exist(tf, shell, tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    save_v1(tf, tmp_path / "m", lambda x: (tf.negative(x, name="y"), None))
    saved = SavedModel.FromString((tmp_path / "m/saved_model.pb").read_bytes())
    saved.meta_graphs[0].signature_def["serving_default"].outputs["y"].name = "y:3"
    (tmp_path / "m/saved_model.pb").write_bytes(saved.SerializeToString())
    assert "y:3" in findings(shell("load m; check --json", status=1), "problems")["dangling-input"]["message"]


MARK = np.float32(1234.5)
DAMAGE = {"numbers": MARK.tobytes(), "words": b"marker", "parts": np.float32(MARK + 1).tobytes()}


@pytest.mark.parametrize(("version", "victim"), [(2, "numbers"), (2, "words"), (2, "parts"), (1, "numbers")])
def test_a_wrong_checksum_names_its_variable(version, victim, tf, shell, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        halves = v1.fixed_size_partitioner(2)
        parts = v1.get_variable("parts", [4], initializer=v1.constant_initializer(MARK + 1), partitioner=halves)
        numbers = v1.Variable([MARK], name="numbers")
        v1.Variable(["", "marker" * 40], name="words")
        tf.add(numbers, tf.convert_to_tensor(parts), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version).save(session, str(tmp_path / "m"))
    shell("load m.meta; check y --run")
    path = tmp_path / ("m" if version == 1 else "m.data-00000-of-00001")
    data = bytearray(path.read_bytes())
    data[data.index(DAMAGE[victim]) + 1] ^= 1
    path.write_bytes(data)
    assert shell("load m.meta; run y", status=None).status != 0
    for option in ("", "--run"):
        (problem,) = shell(f"check y {option} --json", status=1).json["problems"]
        assert problem["kind"] == "damaged-checkpoint" and victim in problem["message"]
        assert version == 1 or all(name.startswith(victim) for name in problem["nodes"])


def test_a_saved_iterator_has_a_checksum_too(tf, tmp_path):
    from tfsh._model.read.checkpoints import find
    from tfsh._model.read.checksums import damaged_files

    iterator = iter(tf.data.Dataset.range(9).shuffle(4))
    next(iterator)
    prefix = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "c"))
    checkpoint = find(prefix)
    assert damaged_files(checkpoint, checkpoint.entries, lambda: None) == []
    key = next(key for key in checkpoint.entries if key.startswith("iterator"))
    path = tmp_path / "c.data-00000-of-00001"
    data = bytearray(path.read_bytes())
    data[checkpoint.entries[key].offset + 9] ^= 1
    path.write_bytes(data)
    assert damaged_files(checkpoint, checkpoint.entries, lambda: None) == [(str(path), [key])]


@pytest.mark.parametrize("main", ["global", "local", "scaled", "if unset"])
def test_a_main_op_that_wipes_the_weights_is_a_warning(main, tf, shell, tmp_path):
    v1 = tf.compat.v1

    def build(x):
        gain = v1.Variable(1.0, name="gain")
        offset = v1.Variable(0.0, name="offset", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        steps = {
            "global": v1.global_variables_initializer,
            "local": tf.no_op,
            "scaled": lambda: gain.assign(gain * 2),
            "if unset": lambda: tf.cond(v1.is_variable_initialized(gain), lambda: 0.0, lambda: gain.assign(1.0) + 0),
        }
        return x * gain + offset, tf.group(steps[main](), offset.initializer)

    save_v1(tf, tmp_path / "m", build)
    warnings = [(kind, each["nodes"]) for kind, each in findings(shell("load m; check --json")).items()]
    assert warnings == ([("overwritten-variable", ["gain"])] if main == "global" else [])


def test_outputs_that_vary_are_a_warning_exactly_where_two_runs_differ(tf, shell, tmp_path):
    module = tf.Module()
    module.count, module.scratch, module.unread = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0)
    module.generator = tf.random.Generator.from_seed(1)

    def afresh(x, on):
        module.scratch.assign(0.0)
        module.unread.assign_add(1.0)
        return x + module.scratch.assign_add(1.0)

    both = tf.function(lambda x: (x + tf.random.normal([]), -x), autograph=False)
    bodies = {
        "RandomStandardNormal": lambda x, on: both(x)[0],
        "RandomShuffle": lambda x, on: tf.random.shuffle(x, seed=1),
        "UniformCandidateSampler": lambda x, on: tf.random.uniform_candidate_sampler([[1]], 1, 40, False, 99)[0],
        "AssignAddVariableOp": lambda x, on: x + module.count.assign_add(1.0),
        "RngReadAndSkip": lambda x, on: x + module.generator.normal([]),
        "Timestamp": lambda x, on: tf.timestamp(),
        "unused": lambda x, on: both(x)[1],
        "shape": lambda x, on: tf.shape(tf.random.shuffle(x)),
        "stateless": lambda x, on: x + tf.random.stateless_normal([], [1, 2]),
        "switched": lambda x, on: tf.cond(on, lambda: x + tf.random.normal([]), lambda: x),
        "no_dropout": lambda x, on: tf.nn.dropout(x, tf.cast(on, tf.float32)),
        "afresh": afresh,
    }
    specs = tf.TensorSpec([None], name="x"), tf.TensorSpec([], tf.bool, name="on")
    signatures = {key: tf.function(body, autograph=False).get_concrete_function(*specs) for key, body in bodies.items()}
    tf.saved_model.save(module, str(tmp_path / "m"), signatures)
    shell("load m")
    for key in bodies:
        words = f"--sig {key} x={list(range(40))} on=false --json".replace(", ", ",")
        varies = shell(f"run {words}").outputs != shell(f"run {words}").outputs
        warning = findings(shell(f"check {words}")).get("varying-output")
        assert varies == key[0].isupper() == bool(warning), key
        assert not warning or key in warning["message"]
    assert "varying-output" in findings(shell("check --sig switched --json"))
