"""A model on a whole data set: a table through the ranking model, and JPEG files through MobileNetV2."""

import json
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import BUILD, HERE, PYTHON, TFSH, Row, in_turn, library, model, peak_memory, run, seconds
from PIL import Image

ROWS = 100_000


def table(rows: int) -> Path:
    """A CSV file of the ranking model's 56 columns."""
    path = BUILD / f"rows-{rows}.csv"
    if not path.exists():
        rng, words = np.random.default_rng(0), pa.array([f"w{at}" for at in range(5000)])
        with open(path.with_suffix(".part"), "wb") as file:
            for start in range(0, rows, ROWS):
                columns = {"id": np.arange(start, start + ROWS)}
                columns |= {f"f{at}": rng.normal(size=ROWS).astype("float32") for at in range(40)}
                columns |= {f"s{at}": words.take(rng.integers(0, 5000, ROWS)) for at in range(15)}
                options = pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none")
                pyarrow.csv.write_csv(pa.table(columns), file, options)
        path.with_suffix(".part").rename(path)
    return path


def photos() -> Path:
    """500 JPEG files of 500 by 375 pixels, a usual size in ImageNet."""
    folder = BUILD / "photos"
    if not (folder / "499.jpg").exists():
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        for at in range(500):
            coarse = Image.fromarray(rng.integers(0, 256, (94, 125, 3), np.uint8))
            coarse.resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{at:03}.jpg", quality=90)
    return folder


def other_weights(ranker: str) -> str:
    """The ranking model with its last bias changed, so that every score differs."""
    folder = BUILD / "ranker-v2"
    if not folder.exists():
        variables = json.loads(run(TFSH, "vars", ranker, "--json"))["variables"]
        bias = next(each["name"] for each in variables if each["shape"] == [1])
        run(TFSH, ranker, "-c", f"assign {bias} [1]", "-c", f"export {folder}/")
    return str(folder)


def rows() -> Iterator[Row]:
    ranker, net, data, opened = model("ranker"), model("mobilenet"), table(ROWS), library()

    def score(path: Path) -> tuple[object, ...]:
        return TFSH, "score", ranker, path, "--keep", "id", "-o", "scores.csv", "--force"

    def ready_tensors() -> float:
        start = perf_counter()
        making = float(run(PYTHON, HERE / "bare_batches.py", opened, ranker, ROWS))
        return perf_counter() - start - making

    ours, python, bare, passing, failing = in_turn(
        seconds(*score(data)),
        seconds(PYTHON, HERE / "python_score.py", "table", ranker, data, "scores.csv"),
        ready_tensors,
        seconds(TFSH, "diff", ranker, ranker, "--data", data),
        seconds(TFSH, "diff", ranker, other_weights(ranker), "--data", data, ok=(1,)),
        rounds=5,
    )
    yield Row("`score`, 100,000 CSV rows to a CSV", ours, "pyarrow and `tf.saved_model.load`", python, 1 / 3)
    yield Row("The same", ours, "the load, and TF_SessionRun on ready tensors", bare, 1.5)
    yield Row("`diff --data` on those rows, passing", passing, "`score`", ours, 2.5)
    yield Row("The same, failing", failing, "`score`", ours, 2.5)
    many, few = peak_memory(*score(table(10 * ROWS))), peak_memory(*score(data))
    yield Row("Memory of `score` on 1,000,000 rows", many, "100,000 rows", few, 1.15, "B")
    options = ("--resize", "auto", "--scale=-1,1", "--top", "1", "-o", "classes.csv", "--force")
    ours, python = in_turn(
        seconds(TFSH, "score", net, photos(), *options),
        seconds(PYTHON, HERE / "python_score.py", "pictures", net, photos(), "classes.csv"),
        rounds=3,
    )
    yield Row("`score`, 500 JPEG files through MobileNetV2", ours, "a tf.data pipeline", python, 1)
