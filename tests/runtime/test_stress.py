"""Four producers and four consumers move 2,000 numbers under time-outs, Ctrl-C and killed clients."""

import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from helpers import start_tfsh

TOTAL, SIDES = 2000, 4


def test_nothing_is_lost_or_doubled(session):
    session("start")
    session("queue", "new", "0", "--dtype", "int32", "--capacity", "5")
    outcomes, produced = Counter(), threading.Event()

    def client(chance, signals, *arguments):
        """Each is a script that says when it is under way, so that a signal finds it waiting or working."""
        process = start_tfsh("-s", session.name, "-c", "print 0 --raw", *arguments, stderr=subprocess.DEVNULL)
        assert process.stdout.readline() == "0\n"
        if chance.random() < 0.6:
            time.sleep(chance.uniform(0, 0.02))
            process.send_signal(chance.choice(signals))
        lines = process.stdout.read().split()
        process.communicate(timeout=120)
        return process.returncode, lines

    def produce(side):
        chance, waiting = random.Random(side), list(range(side, TOTAL, SIDES))
        while waiting:
            lines = [f"enqueue 0 {number} --timeout {chance.uniform(0, 0.02):.4f} --json" for number in waiting[:12]]
            status, words = client(chance, [signal.SIGINT], "-c", "; ".join(lines))
            outcomes["enqueue", status] += 1
            del waiting[: words.count('"enqueued":')]
            if chance.random() < 0.05:
                time.sleep(0.3)

    def consume(side):
        chance, received = random.Random(100 + side), []
        while True:
            how = chance.choice(["--follow", "--follow", "--follow -n 30", "-n 3", "-n 7"])
            line = f"dequeue 0 {how} --raw --timeout {chance.uniform(0, 0.03):.4f}"
            status, words = client(chance, [signal.SIGINT, signal.SIGKILL], "-c", line)
            outcomes["dequeue", status] += 1
            received += map(int, words)
            if produced.is_set() and status in (0, 3) and not words:
                return received
            if chance.random() < 0.1:
                time.sleep(0.3)

    with ThreadPoolExecutor(2 * SIDES) as pool:
        consumers = [pool.submit(consume, side) for side in range(SIDES)]
        try:
            list(pool.map(produce, range(SIDES)))
        finally:
            session("queue", "close", "0")
            produced.set()
        received = [each.result() for each in consumers]

    assert sorted(number for numbers in received for number in numbers) == list(range(TOTAL))
    for numbers in received:
        for side in range(SIDES):
            from_one_producer = [number for number in numbers if number % SIDES == side]
            assert from_one_producer == sorted(from_one_producer)
    hardships = {("enqueue", 124), ("enqueue", 130), ("dequeue", 124), ("dequeue", 130), ("dequeue", -signal.SIGKILL)}
    assert hardships <= set(outcomes) <= hardships | {("enqueue", 0), ("dequeue", 0), ("dequeue", 3)}, outcomes
