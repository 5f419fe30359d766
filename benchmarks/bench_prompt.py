"""A keystroke at the prompt on a large graph, and the summary of a large tensor."""

import sys
import time

from harness import PYTHON, Row, in_turn, model, run

LINES = [
    "run x=rand block_199/layer_99/op_8:0 --top 3",
    "show blk150/lyr42/o7",
    "tree layer_77/op_3",
    "ls no_such_name --op Relu",
    "run ^block_1/layer_1/op_1 y",
    "prun setup --feeds x --fetches y,block_7/",
    "assign block_3",
    "op MatMul --attr transpose_a=true",
]


def keystrokes(path):
    """The slowest answer while LINES are typed once, at a prompt that has warmed up."""
    from tfsh._model.options import LoadOptions
    from tfsh._runtime.workspace import Workspace
    from tfsh._shell.queries import answer

    workspace = Workspace()
    workspace.load(path, LoadOptions())
    answer(workspace, "", ["warm up"])
    while answer(workspace, "", ["bar"])["loading"]:
        time.sleep(0.1)
    texts = [line[:end] for line in LINES for end in range(1, len(line) + 1)]
    slowest = max(timed(answer, workspace, "", ["complete", text]) for text in texts)
    workspace.close()
    return [slowest]


def summary():
    """Our time and numpy's, and the most memory that ours takes beside the array's own."""
    import tracemalloc

    import numpy as np

    from tfsh._graph.dtypes import FLOAT32
    from tfsh._values.stats import summarize
    from tfsh._values.tensor import Tensor

    array = np.random.default_rng(0).standard_normal(100_000_000, np.float32)
    tensor = Tensor(FLOAT32, array)
    times = in_turn(
        lambda: timed(summarize, tensor),
        lambda: timed(lambda: (array.min(), array.max(), array.mean(), array.std())),
        rounds=5,
    )
    tracemalloc.start()
    summarize(tensor)
    return [*times, tracemalloc.get_traced_memory()[1], array.nbytes]


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measured(*arguments):
    """One of the functions above, on the installed wheel."""
    return [float(word) for word in run(PYTHON, __file__, *arguments).split()]


def rows():
    (slowest,) = in_turn(lambda: measured("keystrokes", model("chain-200000.pb"))[0], rounds=3)
    yield Row("Completion on 200,000 nodes, the slowest keystroke", slowest, "the budget", 0.05, 1)
    ours, theirs, extra, size = measured("summary")
    yield Row("Summary of 100 million float32", ours, "numpy's min, max, mean and std", theirs, 3)
    yield Row("Memory that the summary takes", extra, "the tensor", size, 0.1, "B")


if __name__ == "__main__":
    print(*{"keystrokes": keystrokes, "summary": summary}[sys.argv[1]](*sys.argv[2:]))
