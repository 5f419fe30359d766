"""Large tensors, large files and large graphs."""

import os

import numpy as np
from harness import BUILD, HERE, PYTHON, TFSH, Row, in_turn, library, model, peak_memory, run, seconds

PARSE = """import sys, time
from google.protobuf import text_format
from tfsh._graph import protos
text, start = open(sys.argv[1]).read(), time.perf_counter()
text_format.Parse(text, protos.GraphDef())
print(time.perf_counter() - start)"""


def large_tensor():
    graph, source, target = model("negate.pb"), BUILD / "in.npy", BUILD / "out.npy"
    array = np.arange(64_000_000, dtype="float32")
    np.save(source, array)

    def afresh(measure):
        return lambda: target.unlink(missing_ok=True) or measure()

    command = (TFSH, "run", graph, "y", f"x=@{source}", "-o", target)
    bare = seconds(PYTHON, HERE / "bare.py", library(), graph, "x", source, "y", target)
    ours, theirs = in_turn(afresh(seconds(*command)), afresh(bare))
    yield Row("256 MB .npy in and out", ours, "one process: np.load, TF_SessionRun, np.save", theirs, 1.5)
    yield Row(
        "The same: peak memory of both processes", peak_memory(*command, "--force"), "the tensor", array.nbytes, 4, "B"
    )
    source.unlink()
    target.unlink()


def large_files():
    heavy, text = model("heavy.pb"), model("20mb.pbtxt")
    for command in ("info", "ls"):
        peak = peak_memory(TFSH, command, heavy)
        yield Row(
            f"`{command}` on a 500 MB frozen graph: peak memory", peak, "the file", os.path.getsize(heavy), 0.25, "B"
        )
    ours, theirs = in_turn(seconds(TFSH, "info", text), lambda: float(run(PYTHON, "-c", PARSE, text)), rounds=2)
    yield Row("`info` on a 20 MB .pbtxt, second look", ours, "`text_format.Parse` alone", theirs, 1 / 3)


def large_graphs():
    short, long = model("chain-20000.pb"), model("chain-200000.pb")
    commands = {"info": [], "ls": [], "tree": ["y", "--all"], "check": [], "diff": None}
    for command, words in commands.items():
        ours, theirs = in_turn(
            *(seconds(TFSH, command, path, *([path] if words is None else words)) for path in (long, short)), rounds=9
        )
        yield Row(f"`{command}` on a chain of 200,000 nodes", ours, "20,000 nodes", theirs, 11)
    ours, theirs = in_turn(
        seconds("sh", "-c", '"$0" ls "$1" | head', TFSH, long), seconds(TFSH, "info", long), rounds=3
    )
    yield Row("`ls` of 200,000 nodes into `head`", ours, "`info` on the same file", theirs, 1.2)


def rows():
    yield from large_tensor()
    yield from large_files()
    yield from large_graphs()
