"""What `score --dask` does, as one would write it with pandas and TensorFlow's Python API.

python_dask.py ADDRESS SAVED_MODEL SHARDS/ [OUT/]

Without OUT/ it only runs the model, as often as the rows need, on one batch that is ready. Nothing can be faster.
"""

import sys
from pathlib import Path

import distributed

BATCH = 4096


def signature(model):
    import tensorflow as tf

    worker = distributed.get_worker()
    if not hasattr(worker, "model"):  # loaded once, and kept for later runs, as tfsh's is
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        worker.model = tf.saved_model.load(model)
    return worker.model.signatures["serving_default"]


def feeds(serve, batch):
    import tensorflow as tf

    return {name: tf.constant(batch[name].to_numpy()) for name in serve.structured_input_signature[1]}


def score(source, model, target):
    import numpy as np
    import pandas as pd

    serve, rows, scores = signature(model), pd.read_parquet(source), []
    for start in range(0, len(rows), BATCH):
        scores.append(serve(**feeds(serve, rows.iloc[start : start + BATCH]))["score"].numpy())
    pd.DataFrame({"id": rows["id"], "score": np.concatenate(scores)}).to_parquet(Path(target, source.name))


def only_run(source, model):
    import pandas as pd
    import pyarrow.parquet

    serve, worker = signature(model), distributed.get_worker()
    if not hasattr(worker, "batch"):
        worker.batch = feeds(serve, pd.read_parquet(source).iloc[:BATCH])
    for _ in range(pyarrow.parquet.read_metadata(source).num_rows // BATCH):
        serve(**worker.batch)


def main(address, model, shards, target=None):
    sources = sorted(Path(shards).iterdir())
    with distributed.Client(address) as client:
        if target is None:
            client.gather(client.map(only_run, sources, model=model, pure=False))
        else:
            Path(target).mkdir(exist_ok=True)
            client.gather(client.map(score, sources, model=model, target=target, pure=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
