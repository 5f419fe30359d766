"""serve: be one task of a cluster."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Command, said
from tfsh._commands.kit.network import ALLOW_NETWORK, CLUSTER, TASK
from tfsh._errors import InputError, Interrupted, LibraryError, listed
from tfsh._library import native
from tfsh._library.remote import reach, topology
from tfsh._library.worker import Worker


@contextmanager
def _terminations(context: Context) -> Iterator[list[int]]:
    """The SIGTERMs received, where serving is all that this process does."""
    received: list[int] = []
    if not context.runner.one_shot or threading.current_thread() is not threading.main_thread():
        yield received
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _own_library(context: Context) -> Iterator[Worker]:
    """A server ends only with its process, so beside other commands it gets one to itself."""
    shared = context.workspace
    if context.runner.one_shot:
        yield shared.worker()
        return
    with context.apart() as own:
        yield own.workspace.worker(context.cancel)


def _serve(context: Context, args: Args) -> None:
    reach.require_consent(args.allow_network, "serve")
    tasks, own = topology.described(args.cluster, args.task, context.console.environment)
    if own is None and len(tasks) > 1:
        raise InputError("serve needs --task, to know which task it is", f"one of: {listed(tasks)}")
    own = own or next(iter(tasks))
    definition = topology.server_def(tasks, own, context.options.config_proto())
    reach.refuse_taken_port(own, tasks[own])
    with _terminations(context) as terminated, _own_library(context) as worker, context.cancel:
        worker.call(native.cluster.serve, definition.SerializeToString(), cancel=context.cancel)
        target = f"grpc://{tasks[own]}"
        data = {
            "task": str(own),
            "target": target,
            "cluster": {str(task): str(address) for task, address in tasks.items()},
            "pid": os.getpid(),
        }
        exposure = f"  (port {tasks[own].port} is open on every interface)"
        context.emit(said(data, ["serving ", (str(own), "name"), " at ", (target, "type"), (exposure, "quiet")]))
        while not terminated:
            if context.cancel.interrupts:
                raise Interrupted(f"{own} stopped") if context.job else Failed(Interrupted.exit_status)
            if not worker.alive:
                words = worker.log.last_words()
                raise LibraryError(f"the server {worker.cause_of_death()}", words and f"its last words: {words}")
            time.sleep(0.05)


COMMAND = Command(
    "serve",
    "Extend",
    "Be one task of a TensorFlow cluster (TF_Server), until signalled",
    _serve,
    options=[CLUSTER, TASK, ALLOW_NETWORK],
    examples=[
        "tfsh serve --cluster worker=127.0.0.1:2222,127.0.0.1:2223 --task worker:0 --allow-network  # needs a port"
    ],
    details="""Clients bring the models: give them --connect grpc://HOST:PORT. --plugin, --threads and --config apply to
    the server. TensorFlow listens on every interface, even for 127.0.0.1, with no authentication or encryption, and
    whoever reaches the port can run code as you. So serve as an unprivileged user, and either let a firewall admit only
    the cluster's machines, or on one machine work inside `unshare -rn sh -c 'ip link set lo up; exec bash'`, which has
    no other network. SIGTERM ends it with status 0.""",
    model="none",
)
