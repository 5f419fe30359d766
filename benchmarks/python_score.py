"""What `score` does, as one would write it with TensorFlow's Python API.

python_score.py table SAVED_MODEL ROWS.csv OUT.csv
python_score.py pictures SAVED_MODEL FOLDER OUT.csv
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def table(serve, source, target):
    import pyarrow as pa
    import pyarrow.csv

    specs = serve.structured_input_signature[1]
    types = {name: pa.float32() for name, spec in specs.items() if spec.dtype == tf.float32}
    rows = pyarrow.csv.read_csv(source, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    scores = []
    for start in range(0, len(rows), 4096):
        batch = rows.slice(start, 4096)
        scores.append(serve(**{name: tf.constant(batch[name].to_numpy()) for name in specs})["score"].numpy())
    pyarrow.csv.write_csv(pa.table({"id": rows["id"], "score": np.concatenate(scores)}), target)


def pictures(serve, source, target):
    def read(path):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (224, 224)) / 127.5 - 1

    paths = sorted(map(str, Path(source).iterdir()))
    images = tf.data.Dataset.from_tensor_slices(paths).map(read, tf.data.AUTOTUNE).batch(16).prefetch(tf.data.AUTOTUNE)
    best = np.concatenate([serve(image=batch)["scores"].numpy().argmax(1) for batch in images])
    Path(target).write_text("".join(f"{path},{index}\n" for path, index in zip(paths, best, strict=True)))


if __name__ == "__main__":
    loaded = tf.saved_model.load(sys.argv[2])
    {"table": table, "pictures": pictures}[sys.argv[1]](loaded.signatures["serving_default"], *sys.argv[3:])
