"""`serve` and --connect: graphs, variables and queues on real servers."""

import json
import os
import re
import signal
import subprocess
import threading

import numpy as np
import pytest
from helpers import ROOT, InProcess, Result, start_tfsh, wait_until
from programs import printed_by_c, printed_by_python, run_c
from servers import Servers, free_addresses, stay_on_loopback

from tfsh._errors import InputError
from tfsh._library.remote import topology


@pytest.fixture(scope="module", autouse=True)
def _loopback():
    with pytest.MonkeyPatch.context() as patch:
        stay_on_loopback(patch)
        yield


@pytest.fixture(scope="module")
def servers():
    with Servers(2) as started:
        yield started


@pytest.fixture(scope="module")
def _other():
    client = InProcess()
    yield client
    client.workspace.close()


@pytest.fixture
def client(shell, servers):
    shell(f"load {servers.connect}")
    yield shell
    shell.begin(shell.cwd)


@pytest.fixture
def other(_other, servers, tmp_path):
    """A second client, which goes through the other task."""
    _other.begin(tmp_path)
    _other(f"load --connect {servers.targets[1]}")
    yield _other
    _other.begin(tmp_path)


@pytest.fixture(scope="module")
def split(tf, tmp_path_factory):
    """A graph with work, a variable and a private queue on task 1."""
    v1, path = tf.compat.v1, tmp_path_factory.mktemp("split") / "split.pb"
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 2], "x")
        with tf.device("/job:worker/task:0"):
            square = tf.matmul(x, x, name="square")
        with tf.device("/job:worker/task:1"):
            tf.matmul(square, square, name="fourth")
            count = v1.Variable(10, name="count")
            tf.identity(count.assign_add(1), "tick")
            tf.queue.FIFOQueue(2, [tf.float32], name="private").dequeue(name="take")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_cluster_forms():
    tasks = topology.parse_cluster(["worker=a:1", "b:2", "ps=[::1]:3", "worker=c:4", "ps:5=d:5"])
    assert {str(task): str(address) for task, address in tasks.items()} == {
        "worker:0": "a:1",
        "worker:1": "b:2",
        "ps:0": "[::1]:3",
        "worker:2": "c:4",
        "ps:5": "d:5",
    }
    config = '{"cluster": {"worker": ["a:1"], "chief": ["b:2"]}, "task": {"type": "worker", "index": 0}}'
    tasks, own = topology.resolve_cluster(None, None, {"TF_CONFIG": config})
    assert (str(own), str(topology.leader(tasks))) == ("worker:0", "chief:0")


@pytest.mark.parametrize("items", ["", "a:1", "w=a", "w=a:0", "w=a:70000", "w=a:1,a:1", "w=a:1,w:0=b:1", "1=a:1"])
def test_bad_clusters(items):
    with pytest.raises(InputError):
        topology.parse_cluster(items.split(",") if items else [])


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"cluster": {"w": [1]}}', '{"cluster": {"w": "a:1"}}'])
def test_bad_tf_config(text):
    with pytest.raises(InputError, match="TF_CONFIG"):
        topology.parse_tf_config(text)


@pytest.mark.parametrize("command", ["serve", "cluster join", "cluster join --collective"])
def test_no_port_without_consent(shell, servers, command):
    error = shell(f"{command} --cluster {servers.cluster} --task worker:0", status=2).err
    assert "--allow-network" in error and "no authentication" in error


def test_serve_mistakes(shell, servers):
    line = f"serve --allow-network --cluster {servers.cluster}"
    assert "needs --task" in shell(line, status=2).err
    assert "no task worker:2" in shell(f"{line} --task worker:2", status=2).err
    assert "in use" in shell(f"{line} --task worker:1", status=3).err
    assert "HOST:PORT" in shell("load --connect grpc://", status=2).err


def test_serve_from_tf_config_until_signalled(shell):
    (address,) = free_addresses(1)
    config = json.dumps({"cluster": {"ps": [address]}, "task": {"type": "ps", "index": 0}})
    with start_tfsh("serve", "--allow-network", env={**os.environ, "TF_CONFIG": config}) as server:
        try:
            assert f"serving ps:0 at grpc://{address}" in server.stdout.readline()
            assert "/job:ps/replica:0/task:0" in shell(f"load --connect grpc://{address}; devices").out
        finally:
            server.terminate()
    assert server.returncode == 0
    assert f"cannot reach the server at grpc://{address}" in shell("reset; devices", status=3).err


def test_run_prun_and_profile_across_tasks(client, servers, split):
    client(f"load {split} {servers.connect}")
    expected = np.linalg.matrix_power(np.array([[1, 2], [3, 4]]), 4).tolist()
    assert client("run fourth x=[[1,2],[3,4]] --json").outputs["fourth"] == expected
    client("prun setup --feeds x --fetches square,fourth; prun step x=[[1,2],[3,4]] square")
    assert client("prun step fourth --json").outputs["fourth"] == expected
    assert len(client("devices --json").json["devices"]) == 2
    client("profile fourth x=ones --trace lanes.json")
    lanes = [
        each["args"]["name"]
        for each in json.loads((client.cwd / "lanes.json").read_text())["traceEvents"]
        if each["name"] == "process_name"
    ]
    assert all(any(f"task:{task}" in lane for lane in lanes) for task in (0, 1))
    traced = client("meta --json").out
    assert "task:0" in traced and "task:1" in traced
    assert servers.targets[0] in client("run take --timeout 0.2", status=124).err
    assert client("enqueue private 3; run take --json").outputs["take"] == 3


def test_an_op_that_only_the_client_has(own_shell, servers):
    own_shell(f"load {ROOT}/examples/sensor.pbtxt --plugin {ROOT}/examples/ops.py {servers.connect}")
    assert f"{servers.targets[0]} lacks op" in own_shell("run x=[2,50]", status=3).err


def test_a_server_that_waits_for_a_peer(shell, monkeypatch):
    monkeypatch.setenv("GRPC_FAIL_FAST", "use_caller")  # as other programs' servers run
    monkeypatch.setattr("tfsh._library.remote.link._DOWN_AFTER", 1.0)
    with Servers(2) as pair:
        pair.kill(1)
        assert f"{pair.targets[0]} answers, but another task" in shell(f"load {pair.connect}; devices", status=3).err
        monkeypatch.undo()
        alone = shell(f"""load {pair.connect} --config 'device_filters: "/job:worker/task:0"'; devices --json""")
        assert len(alone.json["devices"]) == 1


def test_init_spares_shared_variables(client, servers, split):
    ticks = [client(f"load {split} --init {servers.connect}; run tick --json").outputs["tick"] for _ in range(2)]
    assert ticks == [11, 12]


def test_connecting_does_not_restore_over_other_clients(client, servers, demo):
    run, connect = "run image=rand --json", f"load {demo}/cnn {servers.connect}"
    saved = client(f"load {demo}/cnn; {run}").array("scores")
    first = client(f"{connect}; {run}")
    np.testing.assert_allclose(first.array("scores"), saved, rtol=1e-5)
    assert not first.err
    client("assign conv1/bias full(3)")
    again = client(f"{connect}; vars conv1/bias --values --json")
    assert set(again.json["variables"][0]["value"]["values"]) == {3} and "server's values" in again.err
    isolated = client(f"{connect} --config 'isolate_session_state: true'; {run}")
    np.testing.assert_allclose(isolated.array("scores"), saved, rtol=1e-5)
    np.testing.assert_allclose(client(f"{connect}; cluster restore; {run}").array("scores"), saved, rtol=1e-5)


def test_tables_and_assets(tf, client, servers, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    model = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    model.words = tf.lookup.StaticHashTable(lines, -1)
    model.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    model.seen.insert("b", 5)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string, "word")])
    def see(word):
        model.seen.insert(word, model.seen.lookup(word) + 1)
        return {"index": model.words.lookup(word), "seen": model.seen.lookup(word)}

    tf.saved_model.save(model, str(tmp_path / "tables"), see)
    line = f"load tables {servers.connect}; run word=b --json"
    assert [client(line).outputs for _ in range(2)] == [{"index": 1, "seen": 6}, {"index": 1, "seen": 7}]


def test_one_shots_need_no_model(tfsh, client, servers, split):
    through = [("--connect", target) for target in servers.targets]
    assert "--shared" in tfsh("queue", "new", 1, "--dtype", "int32", *through[0], status=2).err
    assert "private" in tfsh("enqueue", split, "private", 1, *through[0], status=2).err
    tfsh("queue", "new", 1, "--dtype", "int32", "--shape", "[?]", "--shared", *through[0])
    tfsh("enqueue", 1, "[7,8]", *through[1])
    assert tfsh("dequeue", 1, "--json", "--timeout", 0, *through[0]).json["elements"][0][0]["values"] == [7, 8]
    assert "exists already" in client("queue new 1 --dtype float32 --shared", status=2).err
    client("queue new 1 --dtype int32 --shape [?] --shared; enqueue 1 [1]; queue close 1")
    assert "closed" in client("enqueue 1 [2]", status=3).err
    assert "holds 1 element" in client("queue delete 1", status=2).err
    (client.cwd / "kept.txt").write_text("kept")
    assert "already exists" in client("queue delete 1 --force > kept.txt", status=2).err
    client(f"queue delete 1 --force; load {servers.connect}")
    assert "no queue with id 1" in client("dequeue 1", status=2).err
    assert client("queue new 1 --dtype string --shared; enqueue 1 hi; dequeue 1 --raw").out == "hi\n"


def test_undelivered_elements_go_back_in_order(client, other, servers):
    client("queue new 2 --dtype int32 --capacity 2 --shared --device worker:1; enqueue 2 1; enqueue 2 2")
    client("enqueue 2 9 --timeout 0.1", status=124)
    client("dequeue 2 -n 3 --timeout 0.2", status=124)
    client("enqueue 2 3; enqueue 2 4 --close")
    reader, writer = os.pipe()
    os.close(reader)
    start_tfsh("dequeue", 2, "--connect", servers.targets[0], stdout=writer).communicate()
    os.close(writer)
    (listed,) = [each for each in other("queue list --json").json["queues"] if each["queue"] == "2"]
    assert (listed["size"], listed["closed"]) == (4, True)
    assert other("dequeue 2 --follow --raw").out.split() == ["1", "2", "3", "4"]


def test_python_client_shares_a_queue(tf, client, servers):
    with tf.Graph().as_default(), tf.compat.v1.Session(servers.targets[0]) as session:
        queue = tf.queue.FIFOQueue(4, [tf.float32], shared_name="jobs")
        session.run(queue.enqueue([1.5]))
        assert "--capacity" in client("queue new 3 jobs --shared --dtype float32", status=3).err
        assert client("queue new 3 jobs --shared --dtype float32 --capacity 4; dequeue 3 --raw").out == "1.5\n"
        client("enqueue 3 2.5")
        assert session.run(queue.dequeue()) == 2.5


def test_competing_consumers_get_each_element_once(tf, client, other, servers, monkeypatch):
    monkeypatch.setattr("tfsh._runtime.queues.shared._GRACE", 0.0)  # so that moves are cancelled at any moment
    total, taken = 80, []
    client("queue new 4 --dtype int32 --capacity 3 --shared")

    def consume(shell, count):
        while (result := shell(f"dequeue 4 -n {count} --raw --timeout 0.01", status=None)).status in (0, 124):
            taken.extend(map(int, result.out.split()))

    consumers = [threading.Thread(target=consume, args=each) for each in ((client, 1), (other, 2))]
    for consumer in consumers:
        consumer.start()
    with tf.Graph().as_default(), tf.compat.v1.Session(servers.targets[0]) as session:
        queue, value = tf.queue.FIFOQueue(3, [tf.int32], shared_name="fifo_queue_4"), tf.compat.v1.placeholder(tf.int32)
        put = queue.enqueue(value)
        for number in range(total):
            session.run(put, {value: number})
        session.run(queue.close())
    for consumer in consumers:
        consumer.join()
    taken.extend(map(int, client("dequeue 4 --follow --raw").out.split()))
    assert sorted(taken) == list(range(total))


def test_servers_that_die(shell, split, monkeypatch):
    def during_a_run(act):
        shell("run take &")
        wait_until(lambda: shell("queue list --json").json["queues"][0]["waiters"]["dequeue"])
        act()
        return shell("wait --timeout 30", status=3).err

    with Servers(2) as pair:
        shell(f"load {split} --init {pair.connect}; let kept=5; run tick")
        error = during_a_run(lambda: pair.kill(1))
        assert "worker:1" in error and "UNAVAILABLE" in error
        assert re.search("task worker:1 .*is down", shell("run tick", status=3).err)
        pair.start(1)
        assert wait_until(lambda: shell("run tick --raw", status=None).out) == "11\n"

        assert f"lost the server at {pair.targets[0]}" in during_a_run(lambda: pair.kill(0))
        assert f"cannot reach the server at {pair.targets[0]}" in shell("run tick", status=3).err
        pair.start(0)
        assert wait_until(lambda: shell("run tick --raw", status=None).out) == "12\n"

        monkeypatch.setattr("tfsh._library.remote.link._DOWN_AFTER", 2.0)
        pair.signal(0, signal.SIGSTOP)
        assert pair.targets[0] in shell("run tick --timeout 0.1", status=124).err
        assert "no answer" in shell("run tick", status=3).err
        assert shell("print $kept --raw").out == "5\n"
        shell.begin(shell.cwd)


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_snippet_fills_in_only_what_the_server_lacks(client, servers, tf, tmp_path, language):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        pair = [v1.get_variable(f"{language}_{name}", initializer=value) for name, value in (("a", 1.0), ("b", 2.0))]
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(tmp_path / "model"), {"a": tf.identity(pair[0])}, {"y": pair[0] + pair[1]}
        )
    with tf.Graph().as_default(), v1.Session(servers.targets[0]) as session:  # another client sets one of the two
        session.run(v1.get_variable(f"{language}_a", initializer=10.0).initializer)
    client(f"load model {servers.connect}")
    printed = printed_by_c(run_c(client, "").stdout) if language == "c" else printed_by_python(client, "")
    assert printed == {"y": ([], [12])}
    assert client("run --json").outputs == {"y": 12}


def test_partitioned_weights_are_sent(client, servers, tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        whole = v1.get_variable(
            "cut", [5], initializer=v1.random_normal_initializer(), partitioner=v1.fixed_size_partitioner(2)
        )
        tf.identity(tf.convert_to_tensor(whole), name="y")
        session.run(v1.global_variables_initializer())
        expected = session.run("y:0")
        v1.train.Saver().save(session, str(tmp_path / "model"))
    assert (client(f"load model.meta {servers.connect}; run y --json").array("y") == expected).all()


def test_the_guide(in_demo):
    """Its sh blocks run as one script, on ports of our own. One that has a '# needs' line is left out."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    script = "".join(block for block in blocks if "# needs" not in block)
    for port, address in zip((2222, 2223, 2224, 2225), free_addresses(4), strict=True):
        script = script.replace(f"127.0.0.1:{port}", address)
    with subprocess.Popen(
        ["bash", "-ec", script],
        cwd=in_demo,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as guide:
        try:
            out, err = guide.communicate(timeout=120)
        except subprocess.TimeoutExpired as expired:
            os.killpg(guide.pid, signal.SIGKILL)
            pytest.fail(f"{expired.stdout}{expired.stderr}")
    lines = Result(guide.returncode, out, err).expect(0).out.splitlines()
    for shown in re.findall(r"# prints (.*)", script):
        assert shown in lines
