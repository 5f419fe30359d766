"""`score` into a folder: on two Dask workers, and with very many shards."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from bench_score import table
from harness import BUILD, HERE, PYTHON, TFSH, Row, in_turn, model, peak_memory, run, seconds

ROWS, SHARDS = 1_000_000, 16


def large_shards() -> Path:
    """The ranking model's rows as Parquet files."""
    folder = BUILD / "shards"
    if not (folder / f"{SHARDS - 1:02}.parquet").exists():
        folder.mkdir(exist_ok=True)
        floats = pyarrow.csv.ConvertOptions(column_types={f"f{at}": "float32" for at in range(40)})
        rows, size = pyarrow.csv.read_csv(table(ROWS), convert_options=floats), ROWS // SHARDS
        for at in range(SHARDS):
            pyarrow.parquet.write_table(rows.slice(at * size, size), folder / f"{at:02}.parquet")
    return folder


def tiny_shards(count: int) -> Path:
    """Files of two rows each for the small model."""
    folder = BUILD / f"tiny-{count}"
    folder.mkdir(exist_ok=True)
    for at in range(len(list(folder.iterdir())), count):
        (folder / f"part-{at:05}.csv").write_text("x[0],x[1],x[2],x[3]\n1,2,3,4\n5,6,7,8\n")
    return folder


@contextmanager
def cluster() -> Iterator[str]:
    """Start a scheduler and two workers of one thread on loopback, and yield the scheduler's address."""
    file = BUILD / "scheduler.json"
    file.unlink(missing_ok=True)
    with ExitStack() as stack:

        def start(*words: object) -> None:
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [PYTHON, "-m", "dask", *map(str, words), *local]
            stack.callback(subprocess.Popen(command, cwd=BUILD, stderr=subprocess.DEVNULL).kill)

        start("scheduler", "--port", 0, "--scheduler-file", file)
        while not (file.exists() and file.read_text()):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0)
        run(sys.executable, "-c", f"import distributed; distributed.Client({address!r}).wait_for_workers(2)")
        yield address


def first_job(measure: Callable[[str], float]) -> Callable[[], float]:
    """A measurement on a new cluster, whose workers are running but have not loaded the model. Its start is untimed."""

    def on_new_cluster() -> float:
        with cluster() as address:
            return measure(address)

    return on_new_cluster


def rows() -> Iterator[Row]:
    ranker, shards = model("ranker"), large_shards()
    score = TFSH, "score", ranker, shards, "--keep", "id", "-o", "parts/", "--force"
    script = PYTHON, HERE / "python_dask.py"
    with_pandas = "Dask with `tf.saved_model.load` and pandas"

    def tfsh_seconds(address: str) -> float:
        return seconds(*score, "--dask", address)()

    def pandas_seconds(address: str) -> float:
        return seconds(*script, address, ranker, shards, BUILD / "pandas-parts")()

    on_dask, local, python = in_turn(first_job(tfsh_seconds), seconds(*score), first_job(pandas_seconds), rounds=5)
    yield Row("`score --dask`, 1,000,000 rows in 16 shards, on two workers", on_dask, "a local `score`", local, 1.3)
    yield Row("The same", on_dask, with_pandas, python, 1 / 2)

    with cluster() as address:
        on_dask, python, model_alone = in_turn(
            partial(tfsh_seconds, address),
            partial(pandas_seconds, address),
            seconds(*script, address, ranker, shards),
            rounds=5,
        )
        yield Row("The same job again, on workers that hold the model", on_dask, with_pandas, python, 1 / 2)
        yield Row("The same", on_dask, "Dask running the model alone, on tensors that are ready", model_alone, 2)

        def score_tiny(count: int) -> tuple[object, ...]:
            output = "-o", f"tiny-{count}-parts/", "--force"
            return TFSH, "score", model("small"), tiny_shards(count), *output, "--dask", address

        few, many = score_tiny(1_000), score_tiny(10_000)
        few_seconds, many_seconds = in_turn(seconds(*few), seconds(*many), rounds=3)
        few_bytes, many_bytes = peak_memory(*few), peak_memory(*many)
    yield Row("`score --dask`, 10,000 tiny shards", many_seconds, "1,000", few_seconds, 11)
    yield Row("The same: peak memory of the client", many_bytes, "1,000", few_bytes, 1.15, "B")
