"""run --trace, meta, profile, bench and run --repeat."""

import json
from itertools import pairwise

import numpy as np
import pytest
from graphs import endless_loop, frozen
from helpers import EXAMPLES, wait_until
from servers import Servers, stay_on_loopback

from tfsh._views.bench import bench_view
from tfsh._views.meta import meta_view
from tfsh._views.profile import profile_view
from tfsh._views.screen import Screen

BY_HAND = """
step_stats { dev_stats {
  device: "/job:localhost/replica:0/task:0/device:CPU:0"
  node_stats {
    node_name: "PartitionedCall/a/big" timeline_label: "PartitionedCall/a/big = MatMul(x, w)"
    all_start_micros: 1000 all_end_rel_micros: 600
    memory { total_bytes: 4096 peak_bytes: 4096
      allocation_records { alloc_micros: 1001 alloc_bytes: 4096 }
      allocation_records { alloc_micros: 1900 alloc_bytes: -4096 } }
    output { tensor_description { dtype: DT_FLOAT shape { dim { size: 32 } dim { size: 32 } } } }
  }
  node_stats { node_name: "b/side" timeline_label: "b/side = Neg(x)" all_start_micros: 1100 all_end_rel_micros: 100 }
  node_stats {
    node_name: "sum" timeline_label: "sum = Sum(PartitionedCall/a/big)" all_start_micros: 1700 all_end_rel_micros: 300
    memory { total_bytes: 1024 peak_bytes: 1024 allocation_records { alloc_micros: 1701 alloc_bytes: 1024 } }
  }
} dev_stats {
  device: "/job:worker/replica:0/task:1/device:CPU:0" thread_names { key: 7 value: "pool" }
  node_stats { node_name: "_SOURCE" thread_id: 7 all_start_micros: 1000 all_end_rel_micros: 5 }
  node_stats { node_name: "RecvTensor" all_start_micros: 1000 all_end_rel_micros: 1000 }
} }
"""


@pytest.fixture(scope="module")
def models(tf, tmp_path_factory):
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("measuring")
    with frozen(tf, folder / "mixed.pb"):
        x = v1.placeholder(tf.float32, [400, 400], name="x")
        with tf.name_scope("heavy"):
            product = tf.matmul(x, x, name="product")
        bias = tf.math.exp(tf.constant([1.0] * 400), name="known")
        tf.reduce_sum(tf.nn.relu(tf.nn.bias_add(product, bias, name="biased"), name="active"), name="y")
        tf.negative(x, name="unused")
    with frozen(tf, folder / "state.pb"):
        count = v1.get_variable("count", initializer=0, use_resource=False)
        v1.assign_add(count, 1, use_locking=True, name="add")
        tf.identity(tf.range(10)[count], name="checked")
        endless_loop(tf)
        limit = v1.placeholder(tf.int32, [], name="limit")
        tf.identity(tf.while_loop(lambda at, x: at < limit, lambda at, x: [at + 1, tf.sin(x)], [0, 1.0])[1], name="y")
    with frozen(tf, folder / "split.pb"):
        with tf.device("/CPU:0"):
            first = tf.sin(v1.placeholder(tf.float32, [9], name="x"), name="first")
        with tf.device("/CPU:1"):
            tf.cos(first, name="second")
    return folder


def metadata_in(tf, path):
    return tf.compat.v1.RunMetadata.FromString(path.read_bytes())


def lines(view, **screen):
    return [Screen(**screen).render(line) for line in view(Screen(**screen))]


def cancel_once_running(shell, line):
    """Make a job of `line`, and cancel it as soon as the counter has moved."""
    before = shell("run count --json").outputs["count"]
    shell(f"{line} &")
    wait_until(lambda: shell("run count --json").outputs["count"] > before + 20)
    return shell(f"cancel {shell.workspace.jobs.all[-1].number} --json")


def test_a_chrome_trace(shell, demo, tmp_path):
    result = shell(f"load {demo}/cnn; run image=ones --trace t.json --json")
    assert result.json["trace"].endswith("t.json") and result.array("scores").shape == (1, 4)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    relu = next(event for event in slices if event["name"] == "conv1/Relu")
    assert relu["args"]["op"] == "_FusedConv2D" and relu["args"]["outputs"] == ["float32[1,32,32,8]"]
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    assert named == {(event["pid"], event["tid"]) for event in slices}
    for _, tid in named:  # Perfetto drops slices that overlap on a thread
        lane = [event for event in slices if event["tid"] == tid]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(lane))
    assert max(event["args"]["bytes"] for event in events if event["ph"] == "C") >= 32 * 32 * 8 * 4


def test_run_metadata_files_are_tensorflows_and_read_back_alike(shell, demo, tf, tmp_path):
    from google.protobuf import text_format

    live = shell(f"load {demo}/cnn; run image=ones --trace t.pb; meta -o t.pbtxt; meta --json").json
    binary = metadata_in(tf, tmp_path / "t.pb")
    assert text_format.Parse((tmp_path / "t.pbtxt").read_text(), tf.compat.v1.RunMetadata()) == binary
    assert binary.step_stats.dev_stats and binary.partition_graphs
    assert shell("meta t.pb --json").json == shell("meta t.pbtxt --json").json == live
    shell(f"load {demo}/log")
    assert shell(f"meta {demo}/cnn t.pb --json").json == live
    alone = shell("meta - --json", input=(tmp_path / "t.pb").read_bytes()).json
    assert alone["changes"]["pruned"] is None and "conv1/Relu" in [each["name"] for each in alone["changes"]["fused"]]
    assert "is not a trace of" in shell(f"meta {demo}/log t.pb", 2).err


def test_a_trace_saved_by_another_program_needs_no_library(tfsh, models, tf, tmp_path):
    v1, metadata = tf.compat.v1, tf.compat.v1.RunMetadata()
    with v1.Session(graph=tf.Graph()) as session:
        v1.import_graph_def(
            v1.GraphDef.FromString((models / "split.pb").read_bytes().replace(b"CPU:1", b"CPU:0")), name=""
        )
        session.run("second:0", {"x:0": np.ones(9)}, v1.RunOptions(trace_level=3), metadata)
    (tmp_path / "saved").write_bytes(metadata.SerializeToString())
    document = tfsh("meta", "saved", "--json", "--lib", "absent").json
    nanos = {node.node_name: node.all_end_rel_nanos for node in metadata.step_stats.dev_stats[0].node_stats}
    assert {row["name"]: row["micros"] for row in document["ops"]} == {k: nanos[k] / 1000 for k in ("first", "second")}
    assert "output_partition_graphs" in tfsh("meta", "saved").out


def test_what_the_optimiser_did(shell, models):
    changes = shell(f"load {models}/mixed.pb; run y x=ones --trace t.pb; meta --json").json["changes"]
    (fused,) = changes["fused"]
    assert (fused["name"], fused["parts"]) == ("active", ["MatMul", "BiasAdd", "Relu"])
    assert fused["absorbed"] == ["heavy/product", "biased"]
    assert (changes["folded"], changes["pruned"]) == (["known"], ["unused"])


def test_each_device_has_lanes_and_the_critical_path_crosses_them(shell, models):
    shell(f"""load {models}/split.pb --config 'device_count {{ key: "CPU" value: 2 }}'""")
    document = shell("run second x=ones --trace t.pb; meta --json").json
    assert {row["name"]: row["device"][-5:] for row in document["ops"]} == {"first": "CPU:0", "second": "CPU:1"}
    assert {lane["device"][-5:] for lane in document["lanes"]} == {"CPU:0", "CPU:1"}
    assert document["cost_graph"]["critical_path"] == ["first", "second"]
    assert "1 node on CPU:1" in shell("meta").out


def test_each_task_of_a_cluster_has_lanes(shell, tf, tmp_path, monkeypatch):
    stay_on_loopback(monkeypatch)
    with frozen(tf, tmp_path / "tasks.pb"):
        with tf.device("/job:worker/task:0"):
            first = tf.sin(tf.compat.v1.placeholder(tf.float32, [9], name="x"), name="first")
        with tf.device("/job:worker/task:1"):
            tf.cos(first, name="second")
    with Servers(2) as servers:
        document = shell(f"load tasks.pb {servers.connect}; profile second --runs 3 --trace t.json --json").json
        assert shell("bench second --runs 3 --json").json["runs"] == 3
        shell("reset")
    assert sorted(row["name"] for row in document["ops"]) == ["first", "second"]
    shown = shell("meta").out
    assert "worker:0 CPU:0 lane 1" in shown and "worker:1 CPU:0 lane 1" in shown
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] in ("first", "second")}) == 2


def test_the_derived_cost_graph_matches_tensorflows(shell, demo, tf, tmp_path):
    shell(f"load {demo}/cnn --config 'graph_options {{ build_cost_model: 1 }}'")
    theirs = shell("run image=ones --trace t.pb; meta --json").json["cost_graph"]
    metadata = metadata_in(tf, tmp_path / "t.pb")
    metadata.ClearField("cost_graph")
    (tmp_path / "bare.pb").write_bytes(metadata.SerializeToString())
    ours = shell("meta bare.pb --json").json["cost_graph"]
    assert (theirs["source"], ours["source"]) == ("tensorflow", "trace")
    a, b = ({node["name"]: node for node in each["nodes"] if not node["helper"]} for each in (theirs, ours))
    assert a.keys() == b.keys() and a["conv1/Relu"]["output_bytes"] == 32 * 32 * 8 * 4
    for name in a:
        assert set(a[name]["inputs"]) == set(b[name]["inputs"])
        assert a[name]["output_bytes"] in (0, b[name]["output_bytes"])  # TensorFlow leaves some sizes out
        assert a[name]["micros"] == pytest.approx(b[name]["micros"], abs=2)


@pytest.mark.parametrize(
    ("model", "words", "present"),
    [("cnn", "conv2/Relu scores image=ones", "conv2/Relu"), ("state.pb --init", "y limit=3", "y")],
)
def test_our_own_nodes_never_show(shell, demo, models, tmp_path, model, words, present):
    shell(f"load {demo if model == 'cnn' else models}/{model} --config 'graph_options {{ build_cost_model: 1 }}'")
    document = shell(f"run {words} --trace t.pbtxt; meta --json").json
    assert "tfsh_" not in (tmp_path / "t.pbtxt").read_text()
    assert present in [row["name"] for row in document["ops"]]
    assert not [row for row in document["ops"] if "Queue" in row["op"] or "/." in row["node"]]
    for partition in document["partitions"]:
        names = {node["name"] for node in partition["nodes"]}
        assert {text.lstrip("^").split(":")[0] for node in partition["nodes"] for text in node["inputs"]} <= names


def test_a_bad_trace_file_costs_no_run(shell, models, tmp_path):
    (tmp_path / "taken.json").write_text("mine")
    shell(f"load {models}/state.pb --init")
    for words in ("taken.json", "no/folder.json", ".", "a.json -o a.json"):
        shell(f"run add --trace {words}", 2)
    assert shell("run count --json").outputs["count"] == 0 and (tmp_path / "taken.json").read_text() == "mine"
    full = shell("run add --trace /dev/full --json", 2)
    assert full.outputs["add"] == 1 and "meta -o" in full.err


def test_files_that_are_no_trace(own_shell, demo, models, tmp_path):
    assert "no run has been traced" in own_shell("meta", 2).err
    own_shell(f"load {demo}/cnn; run image=ones --trace t.pb; meta -o t.json")
    (tmp_path / "cut.pb").write_bytes((tmp_path / "t.pb").read_bytes()[:900])
    (tmp_path / "empty").touch()
    (tmp_path / "typo").write_text("step_stats { dev_stat {} }")
    reasons = {
        "t.json": "is JSON",
        "cut.pb": "cut off",
        "empty": "trace_level",
        "typo": "nearest: dev_stats",
        models / "mixed.pb": "is a GraphDef",
        EXAMPLES / "steps.pbtxt": "is a GraphDef",
        demo / "cnn/saved_model.pb": "is a SavedModel",
        demo / "cnn": "--trace",
        demo / "circle.png": "no RunMetadata",
        "absent": "no such file",
    }
    for path, reason in reasons.items():
        assert reason in own_shell(f"meta {path}", 2).err


def test_the_meta_view(shell, tmp_path):
    (tmp_path / "t").write_text(BY_HAND)
    document = shell("meta t --json").json
    assert lines(lambda screen: meta_view(document, screen, None, False), width=72, terminal=True) == [
        "1 ms  3 nodes on 2 devices  peak memory 5 KiB",
        "",
        "timeline                    0                                 1 ms  busy",
        "CPU:0 lane 1                ██████████████████████▓   ▒███████████   90%",
        "CPU:0 lane 2                   ░███▓                                 10%",
        "worker:1 CPU:0 pool         ░                                         0%",
        "worker:1 CPU:0 receiving 1  ██████████████████████████████████████  100%",
        "",
        "node    op        time  share        memory  output",
        "a/big   MatMul  600 µs   60% ██████   4 KiB  float32[32,32]",
        "sum     Sum     300 µs   30% ███      1 KiB",
        "b/side  Neg     100 µs   10% █",
        "",
        "graphs     not recorded: set output_partition_graphs in the RunOptions",
        "cost       unknown: it takes both times and partition graphs",
    ]


def test_a_scope_that_every_node_has_gives_way_to_what_tells_them_apart(shell, tmp_path):
    scope = "a_keras_model_with_a_very_long_name/"
    (tmp_path / "t").write_text(
        BY_HAND.replace("PartitionedCall/", scope).replace('"b/', f'"{scope}b/').replace('"sum', f'"{scope}sum')
    )
    document = shell("meta t --json").json
    shown = lines(lambda screen: meta_view(document, screen, "nodes", False), width=80, terminal=True)
    assert shown[2].startswith("in a_ker") and [line.split()[0] for line in shown[3:]] == ["a/big", "sum", "b/side"]


def test_views_fit_narrow_and_ascii_terminals(shell, demo):
    profile = shell(f"load {demo}/cnn; profile --runs 2 --json").json
    meta, bench = shell("meta --json").json, shell("bench --runs 9 --json").json
    views = (
        lambda screen: profile_view(profile, screen, None, 3),
        lambda screen: meta_view(meta, screen, None, False),
        lambda screen: meta_view(meta, screen, None, True),
        lambda screen: bench_view(bench, screen),
    )
    for view in views:
        for width in (20, 60, 80, 160):
            for line in lines(view, width=width, terminal=True, unicode=False):
                assert len(line) <= width and "\\" not in line and line == line.rstrip(), line


def test_profile_ranks_the_real_work_first(shell, models):
    result = shell(f"load {models}/mixed.pb; profile y heavy/product --runs 7 --json")
    document = result.json
    assert "generated x float32[400,400]" in result.err and document["runs"] == 7
    top = document["ops"][0]
    assert (top["name"], top["op"], top["calls"], top["bytes"]) == ("heavy/product", "MatMul", 1, 640_000)
    assert (document["types"][0]["op"], document["scopes"][0]["scope"]) == ("MatMul", "heavy")
    assert 640_000 <= document["peak_bytes"] < 3 * 640_000
    for rows in (document[key] for key in ("ops", "types", "scopes")):
        assert [row["micros"] for row in rows] == sorted((row["micros"] for row in rows), reverse=True)
        assert sum(row["share"] for row in rows) == pytest.approx(1, abs=1e-4)


def test_profile_sees_inside_functions_by_names_that_can_be_typed(shell, demo):
    document = shell(f"load {demo}/cnn; profile --runs 3 --trace t.json --json").json
    rows = {row["name"]: row for row in document["ops"]}
    assert (rows["conv1/Relu"]["op"], rows["conv1/Relu"]["fused"]) == ("_FusedConv2D", ["BiasAdd", "Relu"])
    assert {"conv1", "conv2", "dense"} < {row["scope"] for row in document["scopes"]}
    assert shell("meta --json").json["changes"]["fused"]
    shell(f"run image=ones {' '.join(name for name, row in rows.items() if row['bytes'])}")


def test_a_call_that_is_not_inlined_is_not_counted_twice(shell, tf, tmp_path):
    body = tf.function(lambda x: tf.matmul(x, x, name="product"))
    with frozen(tf, tmp_path / "call.pb"):
        tf.identity(body(tf.compat.v1.placeholder(tf.float32, [500, 500], name="x")), name="y")
    off = "optimizer_options { opt_level: L0 } rewrite_options { disable_meta_optimizer: true }"
    document = shell(f"load call.pb --config 'graph_options {{ {off} }}'; profile y --runs 1 --json").json
    assert "PartitionedCall" in [row["op"] for row in document["ops"]]
    assert document["op_micros"] <= document["micros"]


def test_generated_feeds_suit_the_model(shell, tf, tmp_path):
    v1 = tf.compat.v1
    with frozen(tf, tmp_path / "picky.pb"):
        features = {f"f{at}": tf.io.FixedLenFeature([20], tf.float32 if at else tf.string) for at in range(8)}
        tf.identity(tf.io.parse_example(v1.placeholder(tf.string, [None], name="records"), features)["f7"], name="a")
        tf.identity(tf.audio.decode_wav(v1.placeholder(tf.string, [], name="sound")).audio, name="b")
        tf.io.decode_jpeg(v1.placeholder(tf.string, [], name="photo"), name="c")
        tf.raw_ops.MatMul(a=v1.placeholder(tf.float32, name="x"), b=tf.ones([5, 2]), name="d")
        tf.strings.to_number(v1.placeholder(tf.string, [], name="digits"), name="e")
    feeds = shell("load picky.pb; bench a b c d --runs 1 --json").json["feeds"]
    assert {name: each["shape"] for name, each in feeds.items()} == {
        "records": [1],
        "sound": [],
        "photo": [],
        "x": [1, 5],
    }
    assert "give your own, as in digits=" in shell("profile e", 3).err


def test_profile_counts_the_iterations_of_a_loop(shell, models):
    rows = shell(f"load {models}/state.pb --init; profile y limit=12 --runs 2 --json").json["ops"]
    assert [row["calls"] for row in rows if row["op"] == "Sin"] == [12]


@pytest.mark.parametrize(
    ("words", "runs"),
    [
        ("profile ^add --runs 6 --warmup 2", 8),
        ("bench ^add --runs 50 --warmup 0", 51),
        ("bench ^add y limit=2 --runs 50 --warmup 4 --concurrency 3", 63),
        ("run ^add --repeat 9 --trace t.json", 9),
    ],
)
def test_exactly_as_many_runs_as_asked(shell, models, words, runs):
    result = shell(f"load {models}/state.pb --init; {words}; run count --json")
    assert result.outputs["count"] == runs
    assert ("changes the session's state" in result.err) == (not words.startswith("run"))


def test_bench_keeps_load_first_run_and_steady_state_apart(shell, demo):
    first = shell(f"load {demo}/cnn; bench --runs 40 --json").json
    assert first["load_micros"] > 0 and first["first_run_micros"] > 0 and first["runs"] == 40
    figures = [first[f"{name}_micros"] for name in ("min", "p50", "p90", "p99", "max")]
    assert figures == sorted(figures) and first["mean_micros"] * 40 <= first["seconds"] * 1e6
    assert first["runs_per_second"] == pytest.approx(40 / first["seconds"], rel=1e-3)
    again = shell("bench --seconds 0 --json").json
    assert (again["load_micros"], again["first_run_micros"], again["runs"]) == (None, None, 1)


def test_bench_with_other_threads_copies_the_variables_and_leaves_the_session_alone(shell, models):
    shell(f"load {models}/state.pb --init; run ^add --repeat 3")
    document = shell("bench ^add --threads 1 --runs 5 --json").json
    assert document["threads"] == 1 and document["load_micros"] > 0
    assert shell("run count --json").outputs["count"] == 3
    assert "out of bounds" in shell("run ^add --repeat 10; bench checked --fresh", 3).err


@pytest.mark.parametrize("command", ["bench", "bench --concurrency 2", "profile", "run --repeat forever"])
def test_time_outs_keep_the_session(shell, models, command):
    shell(f"load {models}/state.pb --init; run ^add")
    assert "cannot be stopped" not in shell(f"{command} endless --timeout 0.2", 124).err
    shell(f"{command} count {'' if 'run' in command else '--seconds 999'} --timeout 0.1", 124)
    assert shell("run count --json").outputs["count"] == 1


@pytest.mark.parametrize(
    "command", ["bench --seconds 999 --concurrency 2", "profile --seconds 999", "run --repeat forever"]
)
def test_a_cancelled_job_stops_running(shell, models, command):
    shell(f"load {models}/state.pb --init")
    assert cancel_once_running(shell, f"{command} ^add").json["state"] == "cancelled"
    assert len({shell("run count --json").outputs["count"] for _ in range(20)}) == 1


def test_a_failure_among_many_runs(shell, models):
    shell(f"load {models}/state.pb --init")
    assert "after " in shell("run checked ^add --repeat 30", 3).err
    assert "out of bounds" in shell("reset; bench checked ^add --warmup 0 --concurrency 2", 3).err


def test_bench_of_a_queue_that_runs_dry_can_be_interrupted(shell):
    shell(f"load {EXAMPLES}/pipeline.pbtxt; enqueue 0 1; enqueue 0 2")
    shell("bench twice --warmup 0 &")
    wait_until(lambda: shell("queue list --json").json["queues"][0]["size"] == 0)
    assert shell("cancel 1 --json").json["state"] == "cancelled"
    assert shell("enqueue 0 4; run twice --json").outputs["twice"] == 8


def test_repeat_forever_ends_with_its_queue(shell):
    shell(f"load {EXAMPLES}/pipeline.pbtxt; enqueue 0 1; enqueue 0 2; queue close 0")
    result = shell("run twice --repeat forever --trace t.pb --json")
    assert result.outputs["twice"] == 4 and "ended after 2 runs" in result.err
    assert "closed" in shell("run twice --repeat forever --expect twice=4", 3).err


@pytest.mark.parametrize(
    "words", ["bench --warmup -1", "bench --concurrency 999", "bench --threads 9999", "profile --runs 0", "bench image"]
)
def test_bad_options(shell, demo, words):
    assert len(shell(f"load {demo}/cnn; {words}", 2).err.splitlines()) <= 3
