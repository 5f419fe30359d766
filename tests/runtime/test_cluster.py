"""`cluster`: the eager context as a client of servers, and as one of several peers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import InProcess, wait_until
from servers import Servers, free_addresses, stay_on_loopback


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    stay_on_loopback(monkeypatch)


class Peers(list):
    def together(self, line, status=0):
        """Each runs `line`, with its own number for {}."""
        with ThreadPoolExecutor(len(self)) as pool:
            return list(pool.map(lambda at: self[at](line.replace("{}", str(at)), status=status), range(len(self))))

    def join(self):
        self.addresses = free_addresses(len(self))
        cluster = f"--cluster worker={','.join(self.addresses)}"
        self.together(f"cluster join {cluster} --task worker:{{}} --collective --allow-network")


@pytest.fixture
def peers(tmp_path):
    group = Peers(InProcess() for _ in range(3))
    for each in group:
        each.begin(tmp_path)
    yield group
    for each in group:
        each.workspace.close()


def alive(shell):
    return {task["task"]: task["alive"] for task in shell("cluster status --json").json["tasks"]}


def test_before_joining(shell):
    assert alive(shell) == {}
    for line in ("update", "leave", "allreduce 1", "abort", "kv get a", "barrier b"):
        assert "has not joined" in shell(f"cluster {line}", status=2).err
    assert "no cluster is given" in shell("cluster join --allow-network", status=2).err


def test_client(own_shell):
    add = "op AddV2 1 2 --device /job:worker/task:{} --raw --timeout 30".format
    with Servers(2) as servers:
        join = f"cluster join --cluster worker={servers.addresses[0]} --allow-network"
        own_shell(join)
        assert "already" in own_shell(join, status=2).err
        assert "for peers" in own_shell("cluster allreduce 1", status=2).err
        own_shell(add(1), status=3)
        own_shell(f"cluster update --cluster {servers.cluster}")
        assert own_shell(add(1)).out == "3\n"
        assert alive(own_shell) == {"worker:0": True, "worker:1": True, "client:0": True}

        servers.kill(1)
        assert f"worker:1 ({servers.addresses[1]}" in own_shell(add(1), status=3).err
        assert alive(own_shell) == {"worker:0": True, "worker:1": False, "client:0": True}
        own_shell("cluster status --check", status=1)
        assert "worker:1" in own_shell("cluster update", status=3).err
        assert own_shell(add(0)).out == "3\n"
        servers.start(1)
        own_shell("cluster update")
        assert own_shell(add(1)).out == "3\n"

        port = own_shell("cluster status --json").json["tasks"][2]["address"]
        own_shell(f"cluster leave; cluster status --check --cluster old={port}", status=1)
        assert own_shell("op AddV2 1 2 --raw").out == "3\n"


def test_peers(peers):
    peers.join()
    for reduction, expected in {"sum": [3, 6], "mean": [1, 2], "prod": [0, 8], "min": [0, 2], "max": [2, 2]}.items():
        results = peers.together(f"cluster allreduce [{{}}.0,2] --reduce {reduction} --json --timeout 30")
        assert [each.outputs["result"] for each in results] == [expected] * 3
    first, second, _ = peers
    assert "cannot take string" in first('cluster allreduce "a"', status=2).err
    assert all(alive(second).values())

    second("cluster kv get job/name &")
    first("cluster kv put job/name 'big run'")
    assert "big run" in second("wait").out
    assert "has a value already" in second("cluster kv put job/name other", status=2).err
    assert "no task has put" in second("cluster kv delete job; cluster kv get job/name --timeout 0", status=124).err

    peers.together("cluster barrier step --timeout 30")
    assert "worker:1" in first("cluster barrier step --timeout 0.3", status=124).err

    first("cluster allreduce 1 &")
    first("cluster abort 'enough waiting'")
    assert "enough waiting" in first("wait --timeout 30", status=3).err
    assert "enough waiting" in first("cluster allreduce 1", status=3).err

    peers.together("cluster leave")
    peers.join()
    assert [each.out for each in peers.together("cluster allreduce {} --raw --timeout 30")] == ["3\n"] * 3
    assert "aborted" in second("cluster allreduce 1 --timeout 0.2", status=124).err


@pytest.mark.parametrize("victim", [0, 1], ids=["leader", "follower"])
def test_peer_killed_during_a_collective(peers, victim):
    peers.pop().workspace.close()
    peers.join()
    survivor = peers[1 - victim]
    peers.together("cluster allreduce 1 --timeout 30")
    survivor("cluster allreduce 1 &")
    os.kill(peers[victim].workspace.worker().pid, signal.SIGKILL)
    named = f"task worker:{victim} ({peers.addresses[victim]}"
    assert named in survivor("wait --timeout 30", status=3).err
    assert named in survivor("cluster barrier after", status=3).err
    assert wait_until(lambda: not alive(survivor)[f"worker:{victim}"])
    assert survivor("op AddV2 1 2 --raw").out == "3\n"
