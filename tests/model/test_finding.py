"""Which checkpoint, log or model a folder stands for."""

import shutil
from pathlib import Path

import pytest
from graphs import linear


@pytest.fixture(scope="module")
def series(tf, tmp_path_factory):
    """Checkpoints whose variable v is 1, 2, 3 and 4."""
    folder, v1 = tmp_path_factory.mktemp("series"), tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        variable = v1.get_variable("v", initializer=0.0)
        saver = v1.train.Saver(max_to_keep=None)
        for value, name in enumerate(["modèle-1", "modèle-2", "modèle-3", "best/modèle-1"], 1):
            session.run(variable.assign(float(value)))
            saver.save(session, str(folder / name), write_meta_graph=False, write_state=False)
    return folder


def opened(shell, path):
    """The value of v, and the notes."""
    result = shell(f"load {path}; show v --json")
    return result.json["value"]["values"], result.err


@pytest.mark.parametrize(
    "state",
    [
        'model_checkpoint_path: "best/modèle-1"',
        r'model_checkpoint_path: "mod\303\250le-2"',
        "# model_checkpoint_path: \"modèle-3\"\nall_model_checkpoint_paths: 'x' model_checkpoint_path:\n'modèle' '-1'",
        'model_checkpoint_path: "{folder}/best/modèle-1"',
    ],
)
def test_the_state_file_is_followed_as_tensorflow_does(shell, tf, series, tmp_path, state):
    folder = shutil.copytree(series, tmp_path / "run")
    (folder / "checkpoint").write_text(state.replace("{folder}", str(folder)))
    expected = tf.train.load_variable(tf.train.latest_checkpoint(str(folder)), "v")
    assert opened(shell, "run")[0] == opened(shell, "run/checkpoint")[0] == expected


@pytest.mark.parametrize(
    ("state", "value", "used"),
    [
        ('model_checkpoint_path: "/other/machine/best/modèle-1"', 4, "run/best/modèle-1"),
        (r'model_checkpoint_path: "C:\\run\\modèle-2"', 2, "run/modèle-2"),
    ],
)
def test_a_moved_checkpoint_is_found(shell, series, tmp_path, state, value, used):
    (shutil.copytree(series, tmp_path / "run") / "checkpoint").write_text(state)
    found, notes = opened(shell, "run")
    assert found == value and f"{used} instead" in notes


@pytest.mark.parametrize(
    "state",
    [
        'model_checkpoint_path: "gone-9" all_model_checkpoint_paths: ["modèle-1", "modèle-2"]',
        'model_checkpoint_path: "gone-9"',
        'model_checkpoint_path: "cut',
        "",
    ],
)
def test_no_other_checkpoint_stands_in(shell, series, tmp_path, state):
    (shutil.copytree(series, tmp_path / "run") / "checkpoint").write_text(state)
    error = shell("load run", 2).err
    assert "run/checkpoint" in error and "run/modèle-3" in error
    assert opened(shell, "run/modèle-3")[0] == 3


def test_the_only_checkpoint_needs_no_state_file(shell, series, tmp_path):
    (shutil.copytree(series / "best", tmp_path / "run") / "checkpoint").write_text("")
    assert opened(shell, "run") == (4, "")


def test_a_copy_that_still_names_its_original(shell, series, tmp_path):
    folder = shutil.copytree(series, tmp_path / "run")
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{series}/modèle-1"')
    assert opened(shell, "run") == (1, "")
    shutil.copytree(series / "best", folder, dirs_exist_ok=True)
    assert "values differ" in shell("load run", 2).err


def log_graph(tf, folder, meta=False):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        linear(tf)
        with v1.summary.FileWriter(str(folder), graph.as_graph_def()) as writer:
            if meta:
                writer.add_meta_graph(v1.train.export_meta_graph())
            writer.add_summary(v1.Summary(value=[{"tag": "loss", "simple_value": 1}]), 1)
    return next(Path(folder).glob("*tfevents*"))


@pytest.mark.parametrize("meta", [False, True])
def test_the_graph_in_a_log(shell, tf, tmp_path, meta):
    events = log_graph(tf, tmp_path / "logs/train", meta)
    events.write_bytes(events.read_bytes()[:-7])  # it is still being written
    with tf.summary.create_file_writer(str(tmp_path / "logs/train"), filename_suffix=".newer").as_default():
        tf.summary.write("loss", 0.5, step=2)
    for path in (events, "logs/train", "logs"):
        assert shell(f"load {path} --init; run y x=[[1,1]] --json").outputs == {"y": [[3.5]]}
    assert "no complete graph" in shell(f"load {next(events.parent.glob('*.newer'))}", 2).err
    events.unlink()
    assert "hold no graph" in shell("load logs/train", 2).err


@pytest.mark.parametrize("how", ["graph", "trace"])
def test_a_function_in_a_log(shell, tf, tmp_path, how):
    from tensorflow.python.ops import summary_ops_v2 as summary

    @tf.function
    def double(x):
        return tf.identity(x * 2, name="y")

    with summary.create_file_writer_v2(str(tmp_path / "logs")).as_default():
        if how == "graph":
            summary.graph(double.get_concrete_function(tf.TensorSpec([2])).graph)
        else:
            summary.trace_on()
            double(tf.ones([2]))
            summary.trace_export("double", step=0)
    assert shell("load logs; run y x=[1,2] --json").outputs == {"y": [2, 4]}


def test_a_training_folder_is_its_checkpoint_and_names_its_graph(shell, tf, tmp_path):
    v1 = tf.compat.v1
    log_graph(tf, tmp_path / "run")
    with tf.Graph().as_default(), v1.Session() as session:
        session.run([linear(tf)[1].assign([[3.0], [4.0]]), v1.global_variables()[1].initializer])
        v1.train.Saver().save(session, str(tmp_path / "run/model"))
    result = shell("load run; info --json")
    assert result.json["format"] == "checkpoint"
    assert shell(f"{result.err.partition('beside it: ')[2]}run y x=[[1,1]] --json").outputs == {"y": [[7.5]]}


def test_a_model_deeper_in_a_folder(shell, demo, tmp_path):
    for version in ("9", "10"):
        shutil.copytree(demo / "log", tmp_path / "unpacked/export/Servo" / version)
    shutil.copytree(demo / "log", tmp_path / "unpacked/__MACOSX/export")
    (tmp_path / "unpacked/loop").symlink_to(".")
    assert "export/Servo/10/saved_model.pb" in shell("load unpacked; run x=ones").err
    shutil.copytree(demo / "log", tmp_path / "unpacked/it's other")
    message = shell("load unpacked", 2).err
    assert "export/Servo" in message and "it'\\''s other'" in message
