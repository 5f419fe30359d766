"""The latency that `bench` reports, beside that of a bare loop over the C API."""

import json

from harness import HERE, PYTHON, TFSH, Row, in_turn, library, model, run

RUNS = 40


def rows():
    path, lib = model("mobilenet"), library()
    wiring = json.loads(run(TFSH, "snippet", path, "--json"))
    feed, fetch = wiring["feeds"]["image"], wiring["fetches"]["scores"]

    def ours():
        return json.loads(run(TFSH, "bench", path, "--runs", RUNS, "--json"))["p50_micros"] / 1e6

    def bare():
        return float(
            run(PYTHON, HERE / "bare_loop.py", lib, path, feed["tensor"], fetch["tensor"], RUNS, *feed["shape"])
        )

    reported, theirs = in_turn(ours, bare, rounds=31)  # either differs by a tenth from one process to the next
    yield Row("`bench`'s p50 on MobileNetV2", reported, "a bare C API loop", theirs, 1.05)
