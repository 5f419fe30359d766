"""`bench --other` and `bench --tune`. What is asserted holds on a machine of any speed, or by a wide margin."""

import numpy as np
import pytest

from tfsh._runtime.session.timing import RunTimings
from tfsh._tasks.bench.turns import TurnTimings


def write_graph(tf, path, work=0, offset=0.0, names=("x", "y"), width=3):
    """y = 2x + offset, after `work` products of large matrices."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, width], names[0])
        matrix = tf.fill([400, 400], tf.nn.relu(-tf.abs(tf.reduce_sum(x))))  # zeros, which no optimizer foresees
        for _ in range(work):
            matrix = matrix @ matrix
        tf.identity(2 * x + offset + (matrix[0, 0] if work else 0), names[1])
    path.write_bytes(graph.as_graph_def().SerializeToString())


def test_two_models_take_turns_and_their_outputs_are_compared(shell, tf, tmp_path):
    write_graph(tf, tmp_path / "a.pb")
    write_graph(tf, tmp_path / "b.pb", offset=0.25, names=("input", "output"))
    result = shell("load a.pb; bench y x=[[1,2,3]] --other b.pb --runs 23 --batch 4 --json")
    first, other = result.json["candidates"]
    assert (first["runs"], other["runs"], other["max_abs"], other["same"]) == (23, 23, 0.25, False)
    assert other["speedup"] == pytest.approx(first["p50_micros"] / other["p50_micros"], 1e-3)
    assert other["cpu_micros"] > 0 and result.json["feeds"]["x"]["shape"] == [4, 3]


def test_a_generated_feed_gets_the_size_that_the_other_model_fixes(shell, tf, tmp_path):
    write_graph(tf, tmp_path / "free.pb", width=None)
    write_graph(tf, tmp_path / "fixed.pb", width=5)
    document = shell("load free.pb; bench y --other fixed.pb --runs 2 --batch 2 --json").json
    assert document["feeds"]["x"]["shape"] == [2, 5] and document["candidates"][1]["within_noise"]


def test_a_far_slower_model_is_cut_short(shell, tf, tmp_path):
    write_graph(tf, tmp_path / "a.pb")
    write_graph(tf, tmp_path / "slow.pb", work=100)
    first, other = shell("load a.pb; bench y --other slow.pb --runs 100 --warmup 1 --json").json["candidates"]
    assert other["cut_short"] and other["same"] and other["runs"] < first["runs"] == 100


def test_a_win_in_most_runs_but_few_rounds_is_not_clear():
    def timings(*rounds):
        made = TurnTimings()
        made.turns = [RunTimings(np.full(1000 // nanos, nanos), 1000) for nanos in rounds]
        return made

    steady = timings(*[100] * 10)
    assert not timings(*[10] * 3, *[101] * 7).clearly_beats(steady)
    assert timings(*[90] * 9, 500).clearly_beats(steady)


def test_tune_tries_everything_on_the_sessions_weights_and_keeps_the_tolerance(own_shell, demo):
    shell = own_shell
    shell(f"load {demo}/cnn; assign dense/bias [0,1,2,3]")
    document = shell("bench --tune --runs 10 --rtol 0 --atol 0 --json").json
    rows = {row["name"]: row for row in document["candidates"]}
    for word in ("frozen", "xla", "bf16", "optimize onednn", "no-onednn", "--threads 1"):
        assert any(word in name and row["runs"] for name, row in rows.items()), word
    assert rows["frozen"]["max_abs"] < 1e-5
    assert "bf16" not in document["best"]["name"]
    assert rows[document["best"]["name"]]["max_abs"] == 0
    assert shell("show dense/bias --json").json["value"]["values"] == [0, 1, 2, 3]
    shell(f"{document['best']['command']}; run image=ones")
    assert shell.workspace.options.threads == document["best"]["threads"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--tune --other cnn", "--tune does not go with --other"),
        ("--tune --max-p99 5", "--max-p99 does not go"),
        ("--tune --batch 1,2", "one batch size"),
        ("--atol 1", "only with --other or --tune"),
    ],
)
def test_options_that_do_not_go_together(shell, demo, options, words):
    assert words in shell(f"load {demo}/cnn; bench {options}", 2).err
