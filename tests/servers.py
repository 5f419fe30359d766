"""Real `tfsh serve` processes, on free ports of 127.0.0.1."""

import json
import os
import signal
import socket

from helpers import children, is_running, start_tfsh, wait_until


def free_addresses(count):
    sockets = [socket.socket() for _ in range(count)]
    for each in sockets:
        each.bind(("127.0.0.1", 0))
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


def stay_on_loopback(monkeypatch):
    for name in ("TF_CONFIG", "grpc_proxy", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)


class Servers:
    """The tasks of job `worker`."""

    def __init__(self, count):
        self.addresses = free_addresses(count)
        self.targets = [f"grpc://{address}" for address in self.addresses]
        self.cluster = f"worker={','.join(self.addresses)}"
        self.connect = f"--connect {self.targets[0]}"
        self.processes = {}

    def __enter__(self):
        try:
            self.start(*range(len(self.addresses)))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for task in list(self.processes):
            self.kill(task)

    def start(self, *tasks):
        for task in tasks:
            arguments = ["--cluster", self.cluster, "--task", f"worker:{task}", "--allow-network", "--json"]
            self.processes[task] = start_tfsh("serve", *arguments, cwd="/")
        for task in tasks:
            line = self.processes[task].stdout.readline()
            assert line, self.processes[task].stderr.read()
            assert json.loads(line)["target"] == self.targets[task]

    def library(self, task):
        """The process that holds the task's server."""
        return children(self.processes[task].pid)

    def signal(self, task, number):
        for pid in self.library(task):
            os.kill(pid, number)

    def kill(self, task):
        pids = self.library(task)
        self.signal(task, signal.SIGKILL)
        process = self.processes.pop(task)
        process.kill()
        process.communicate()
        wait_until(lambda: not any(map(is_running, pids)))
