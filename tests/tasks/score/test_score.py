"""score, with TensorFlow's Python API as the oracle."""

import csv
import gzip
import io
import itertools
import json
import signal
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from graphs import frozen
from helpers import start_tfsh
from PIL import Image
from servers import Servers, stay_on_loopback

from tfsh._feeds.user_values import tensor_feed
from tfsh._formats.prediction_logs import encode_request
from tfsh._records import encode_record
from tfsh._runtime.client import Client
from tfsh._tasks.request import RunRequest
from tfsh._tasks.run import run
from tfsh._values.conform import from_python

ROWS = [
    {"id": "007", "age": 30.5, "city": "Oslo", "label": 1},
    {"id": "=1+1", "age": 70.0, "city": 'Zürich, "ZH"', "label": 0},
    {"id": "-5", "age": 10.25, "city": "two\nlines", "label": 0},
    {"id": "010", "age": 50.0, "city": "a name that is too long to be held inline", "label": 0},
    {"id": "011", "age": 140.0, "city": "Oslo", "label": 1},
]
CLICKS = [[1, 2, 3], [], [-4], [2**40, 0]]


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    """A SavedModel with a signature for each kind of input, and its functions."""
    module = tf.Module()
    module.runs = tf.Variable(0.0)
    cities = list(dict.fromkeys(row["city"] for row in ROWS))
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(cities, [1.0, 2.0, 3.0, 4.0]), 0.0)

    def people(age, city):
        with tf.control_dependencies([tf.debugging.assert_non_negative(age)]):
            total = tf.add(age / 10, module.table.lookup(city), name="total")
        return {"score": tf.sqrt(total), "classes": tf.stack([total, 10 - total], 1)}

    def examples(records):
        dense = {"age": tf.io.FixedLenFeature([], tf.float32, 99), "city": tf.io.FixedLenFeature([], tf.string)}
        return people(**tf.io.parse_example(records, dense))

    def sequences(records):
        context, steps = {"bias": tf.io.FixedLenFeature([], tf.int64)}, tf.io.FixedLenSequenceFeature([], tf.int64)
        context, lists, _ = tf.io.parse_sequence_example(records, context, {"clicks": steps})
        return {"y": context["bias"] + tf.reduce_sum(lists["clicks"], 1)}

    def looping(age):
        double = lambda at, h: (at + 1, tf.multiply(h, 2.0, name="doubled"))  # noqa: E731
        return {"y": tf.while_loop(lambda at, h: at < 5, double, (0, age))[1]}

    def spec(shape, dtype=tf.float32):
        return tf.TensorSpec(shape, dtype)

    text, whole = spec([None], tf.string), tf.int64
    functions = {
        "serving_default": (people, spec([None]), text),
        "fixed": (people, spec([3]), spec([3], tf.string)),
        "examples": (examples, text),
        "centred": (lambda age: {"y": age - tf.reduce_mean(age), "own": age}, spec([None])),
        "counting": (lambda age: {"y": age + module.runs.assign_add(1)}, spec([None])),
        "loop": (looping, spec([None])),
        "sequences": (sequences, text),
        "ragged": (
            lambda clicks: {"y": tf.reduce_sum(clicks, 1), "twice": clicks * 2},
            tf.RaggedTensorSpec([None, None], whole),
        ),
        "sparse": (lambda clicks: {"y": tf.sparse.reduce_sum(clicks, 1)}, tf.SparseTensorSpec([None, None], whole)),
        "padded": (lambda clicks: {"y": tf.reduce_sum(clicks + 1, 1), "same": clicks}, spec([None, None], whole)),
        "vector": (lambda x: {"y": x[:, ::-1], "all": tf.reduce_sum(x, 0)}, spec([None, 2])),
        "pictures": (
            lambda image, gain: {"y": tf.reduce_mean(image, [1, 2]) * gain},
            spec([None, None, None, 3]),
            spec([None, 1]),
        ),
        "one_file": (lambda data: {"size": tf.strings.length(data)}, spec([], tf.string)),
        "echo": (lambda text: {"same": text}, text),
    }
    traced = {key: tf.function(python).get_concrete_function(*specs) for key, (python, *specs) in functions.items()}
    path = tmp_path_factory.mktemp("score") / "model"
    tf.saved_model.save(module, str(path), traced)
    expected = people(tf.constant([row["age"] for row in ROWS]), tf.constant([row["city"] for row in ROWS]))
    return path, {name: value.numpy() for name, value in expected.items()}


@pytest.fixture
def expected(model):
    return model[1]


@pytest.fixture(scope="module")
def loaded(model):
    from helpers import InProcess

    own = InProcess()
    own.begin(model[0].parent)
    own("load model")
    yield own
    own.workspace.close()


@pytest.fixture
def score(loaded, tmp_path):
    """Runs `score WORDS` in a folder that has people.csv."""
    (tmp_path / "people.csv").write_bytes(as_csv(ROWS))
    loaded.cwd = tmp_path
    return lambda words, **options: loaded(f"score {words}", **options)


def as_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(encoding)


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file, row_group_size=max(len(rows) // 2, 1))
    return file.getvalue()


def as_npz(rows):
    file = io.BytesIO()
    np.savez_compressed(file, **{key: [row[key] for row in rows] for key in rows[0]})
    return file.getvalue()


def as_records(tf, rows):
    records = []
    for row in rows:
        example = tf.train.Example()
        for key, value in row.items():
            values = value if isinstance(value, list) else [value]
            kind = {str: "bytes_list", float: "float_list"}.get(type(value), "int64_list")
            getattr(example.features.feature[key], kind).value.extend(
                each.encode() if isinstance(each, str) else each for each in values
            )
        records.append(encode_record(example.SerializeToString()))
    return b"".join(records)


def column(result, name):
    return [json.loads(line)[name] for line in result.out.splitlines()]


def assert_scores(result, expected, rows=slice(None)):
    for name, values in expected.items():
        assert np.array_equal(np.float32(column(result, name)), values[rows]), name


FORMATS = {
    "t.csv": as_csv,
    "t.tsv": lambda rows: as_csv(rows, "utf-16", delimiter="\t"),
    "excel.csv": lambda rows: (
        b"People\r\n\r\n"
        + as_csv([{**row, "age": str(row["age"]).replace(".", ",")} for row in rows], "cp1252", delimiter=";")
    ),
    "t.jsonl": as_lines,
    "t.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "t.parquet": as_parquet,
    "t.npz": as_npz,
    "t.tfrecord": None,
}


@pytest.mark.parametrize("file", FORMATS)
def test_every_format_gives_pythons_scores(tf, score, expected, tmp_path, file):
    write = FORMATS[file] or (lambda rows: as_records(tf, rows))
    (tmp_path / file).write_bytes(write(ROWS))
    (tmp_path / f"{file}.gz").write_bytes(gzip.compress(write(ROWS)))
    for number, rows in ((2, ROWS[:3]), (10, ROWS[3:])):
        (tmp_path / f"part-{number}-{file}").write_bytes(write(rows))
    for words in (file, f"{file}.gz --batch 2", f"'part-*-{file}' --batch 4", "- --batch 1", f"{file} --sig examples"):
        result = score(f"{words} --keep id --json", input=write(ROWS))
        assert_scores(result, expected)
        assert column(result, "id") == [row["id"] for row in ROWS]
        assert column(result, "row") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("file", ["t.csv", "excel.csv", "t.jsonl", "t.parquet", "t.tfrecord"])
def test_a_table_means_the_same_to_run(tf, score, loaded, expected, tmp_path, file):
    write = FORMATS[file] or (lambda rows: as_records(tf, rows))
    (tmp_path / file).write_bytes(write(ROWS))
    for signature in ("serving_default", "examples"):
        assert np.array_equal(loaded(f"run @{file} --sig {signature} --json").array("score"), expected["score"])
    if file == "excel.csv":
        return
    (tmp_path / file).write_bytes(write([{"clicks": clicks, "bias": 10} for clicks in CLICKS]))
    for feed in (f"@{file}", f"clicks=@{file}", f"clicks=@{file}[clicks]"):
        for signature in ("ragged", "sparse"):
            assert loaded(f"run y {feed} --sig {signature} --json").outputs["y"] == list(map(sum, CLICKS))


@pytest.mark.parametrize("file", ["t.jsonl", "t.json", "piped"])
def test_json_objects_are_a_table_whatever_else_they_hold(score, loaded, expected, tmp_path, file):
    def write(rows):
        (tmp_path / file).write_text(json.dumps(rows) if file == "t.json" else "\n".join(map(json.dumps, rows)))

    write([{**row, "score": 0.5, "source": {"page": 1}} for row in ROWS])
    assert np.array_equal(loaded(f"run @{file} --sig examples --json").array("score"), expected["score"])
    write([{"clicks": [1, 2], "source": {"page": 1}}, {"source": {"page": 2}}])
    assert loaded(f"run y @{file} --sig ragged --json").outputs["y"] == [3, 0]


def test_run_names_the_line_that_is_not_json(score, loaded, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"text": "a"}\n' * 4 + '{"text": "b\n')
    assert "t.jsonl, line 5 is not JSON" in loaded("run @t.jsonl --sig echo", status=2).err


@pytest.mark.parametrize("file", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_single_row_feeds_a_scalar(score, loaded, tmp_path, file):
    (tmp_path / file).write_bytes(FORMATS[file]([{"data": "four"}]))
    assert loaded(f"run @{file} --sig one_file --json").outputs["size"] == 4


@pytest.mark.parametrize("count", [3, 5000])
def test_strings_of_every_length_come_back_as_they_went(score, loaded, count):
    texts = np.array([bytes([at % 251, 0, 255] * 20)[: at % 50] for at in range(count)], object)
    request = RunRequest(feeds={"text": tensor_feed(from_python(texts))}, sig="echo")
    assert run(Client(loaded.workspace), request).outputs["same"].array.tolist() == texts.tolist()


def _lines_run(work):
    """How many lines of Python `work` runs, in all of its threads."""
    lines = itertools.count()

    def trace(frame, event, argument):
        next(lines)
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
        threading.settrace(None)
    return next(lines)


@pytest.mark.parametrize(
    ("file", "output"),
    [
        ("t.csv", ".csv"),
        ("t.tsv", ".jsonl"),
        ("t.jsonl", ".npz"),
        ("t.parquet", ".parquet"),
        ("t.npz", ".jsonl"),
        ("t.tfrecord", ".csv"),
    ],
)
def test_no_python_runs_for_each_cell(tf, score, loaded, tmp_path, file, output):
    write = FORMATS[file] or (lambda rows: as_records(tf, rows))

    def cost(count):
        rows = [{**ROWS[at % 5], "age": at / 8, "text": f'"{at}"\t' * (at % 9)} for at in range(count)]
        (tmp_path / file).write_bytes(write(rows))
        commands = [
            f"score {file} --keep id,text -o out{output} --force",
            f"score {file} --sig examples -o out{output} --force",
        ]
        if file != "t.npz":  # which is no table to `run`, and may hold only feeds
            commands.append(f"run @{file} -o all.npz --force")
        if file != "t.tfrecord":
            commands.append(f"score {file} --sig echo -o out{output} --force")
        return [_lines_run(lambda: loaded(command)) for command in commands]  # noqa: B023

    cost(10)
    # Only a record's length says where the next one starts, so a TFRecord file takes some lines for each row.
    allowed = 3000 * (40 if file == "t.tfrecord" else 0.5)
    assert max(np.subtract(cost(4000), cost(1000))) < allowed


def test_records_are_a_feed(tf, score, loaded, expected, tmp_path):
    (tmp_path / "t.tfrecord").write_bytes(as_records(tf, ROWS))
    assert np.array_equal(loaded("run --sig examples records=@t.tfrecord --json").array("score"), expected["score"])


def test_records_that_tensorflow_wrote_are_read_and_checked(tf, score, tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "t.tfrecord")) as writer:
        for record in (b"first", b"", b"third"):
            writer.write(record)
    data = (tmp_path / "t.tfrecord").read_bytes()
    assert column(score("t.tfrecord --sig echo --json"), "same") == ["first", "", "third"]
    for damaged, says in (
        (data[:-3], "record 2 is cut off"),
        (data[:25], "record 1 is cut off"),
        (data.replace(b"third", b"thirs"), "record 2 is corrupt"),
        (data[:21] + b"\x07" + data[22:], "record 1 is corrupt"),
        (gzip.compress(data)[:-9], "cut off"),
    ):
        (tmp_path / "bad.tfrecord").write_bytes(damaged)
        assert says in score("bad.tfrecord --sig echo", status=2).err


def test_a_fixed_batch_size_and_an_inner_tensor(score, expected):
    assert_scores(score("people.csv --sig fixed --json"), expected)
    assert "--batch is not used" in score("people.csv --sig fixed --batch 2").err
    assert np.array_equal(np.float32(column(score("people.csv total --json"), "total")), expected["classes"][:, 0])
    assert_scores(score("people.csv --limit 2 --json"), expected, slice(2))


def test_a_tensor_in_a_loop_is_fetched_by_its_iteration(score):
    ages = np.array([row["age"] for row in ROWS])
    assert column(score("people.csv doubled@-1 --sig loop --batch 2 --json"), "doubled@-1") == list(32 * ages)
    assert column(score("people.csv 'doubled@*' --sig loop --batch 2 --json"), "doubled@1") == list(4 * ages)
    # Five iterations of five rows: the stack would pass for a value in each row.
    assert "doubled@-1" in score("people.csv doubled --sig loop", status=2).err


def test_a_file_of_which_no_row_can_be_read_says_why(score, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps(ROWS[0])[:-1])
    assert "line 1 is not JSON" in score("t.jsonl", status=2).err


def test_a_feed_on_the_line_is_the_same_for_every_row(score):
    for feed in ("age=80", "age=[80]"):
        assert column(score(f"people.csv total {feed} --batch 2 --json"), "total") == [9, 10, 11, 12, 9]


def test_an_empty_cell_leaves_a_feature_to_its_default(score, tmp_path):
    (tmp_path / "t.csv").write_text("age,city\n,Oslo\n10,\n")
    assert column(score("t.csv classes --sig examples --json"), "classes")[0][0] == pytest.approx(10.9)
    (tmp_path / "u.csv").write_text("city,other\nOslo,1\n")
    assert "no column for age" in score("u.csv --sig examples").err


@pytest.mark.parametrize("file", ["t.jsonl", "t.parquet", "t.csv", "t.tfrecord"])
def test_list_columns(tf, score, tmp_path, file):
    rows = [{"clicks": clicks, "bias": 10} for clicks in CLICKS]
    (tmp_path / file).write_bytes(FORMATS[file](rows) if FORMATS[file] else as_records(tf, rows))
    sums = [sum(clicks) for clicks in CLICKS]
    for batch in (1, 3):
        ragged = score(f"{file} --sig ragged --batch {batch} --json")
        assert column(ragged, "y") == sums == column(score(f"{file} --sig sparse --batch {batch} --json"), "y")
        assert column(ragged, "twice") == [[2 * click for click in clicks] for clicks in CLICKS]
        padded = score(f"{file} --sig padded --batch {batch} --json")
        assert column(padded, "y") == [sum(clicks) + len(clicks) for clicks in CLICKS]
    if file != "t.tfrecord":
        assert column(score(f"{file} --sig sequences --json"), "y") == [10 + each for each in sums]
    assert "shape changes at row 1" in score(f"{file} --sig padded", status=2).err


def test_one_input_takes_the_whole_row(score, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray([[1, 2], [3, 4], [5, 6]]))
    (tmp_path / "t.csv").write_text("a,id,b\n1,x,2\n3,y,4\n5,z,6\n")
    (tmp_path / "t.jsonl").write_text("[1, 2]\n[3, 4]\n[5, 6]\n")
    for words in ("x.npy", "t.csv --keep id", "t.jsonl"):
        assert column(score(f"{words} y --sig vector --json"), "y") == [[2, 1], [4, 3], [6, 5]]
    assert column(score("- --sig echo --json", input="so, what\n# yes\n"), "same") == ["so, what", "# yes"]
    assert column(score("- --sig echo --json", input="n,text\n1,a\n"), "same") == ["a"]


def test_a_whole_row_for_one_of_several_inputs_is_noted(tf, shell, tmp_path):
    with frozen(tf, tmp_path / "m.pb"):
        tf.negative(tf.negative(tf.compat.v1.placeholder(tf.float32, [None, 2], name="x")), name="y")
        tf.negative(tf.compat.v1.placeholder(tf.float32, [None], name="other"), name="aside")
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    result = shell("load m.pb; score t.csv --json")
    assert column(result, "y") == [[1, 2]]
    assert "x takes the whole of each row; not computed because feeds are missing: aside" in result.err
    assert shell("score t.csv y").err == "note: t.csv has no column x, so that input takes a, b\n"


def test_an_output_without_a_row_axis_is_refused_even_where_its_length_fits(score, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 2)))
    assert "all has no row axis" in score("x.npy --sig vector", status=2).err


def test_a_folder(score, tmp_path):
    (tmp_path / "photos/red").mkdir(parents=True)
    (tmp_path / "photos/blue").mkdir()
    Image.new("RGB", (4, 2), (255, 0, 0)).save(tmp_path / "photos/red/a10.png")
    Image.new("RGB", (3, 3), (0, 255, 51)).save(tmp_path / "photos/red/a9.png")
    Image.new("RGB", (3, 3), (0, 0, 255)).save(tmp_path / "photos/blue/b.png")
    (tmp_path / "photos/.DS_Store").write_text("junk")
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    files = ["photos/blue/b.png", "photos/red/a9.png", "photos/red/a10.png"]
    for words in ("photos/", "'photos/*/*.png' --resize 2"):
        result = score(f"{words} --sig pictures gain=[2] --scale 0,1 --json")
        assert column(result, "file") == files
        assert np.allclose(column(result, "y"), [[0, 0, 2], [0, 2, 0.4], [2, 0, 0]])
    assert column(score("photos --sig one_file --json"), "size") == [(tmp_path / f).stat().st_size for f in files]
    words = "photos --sig pictures gain=[1] --labels labels.txt"
    assert score(f"{words} --top 1").out.splitlines()[:2] == [
        "row,file,y.index,y.value,y.label",
        "0,photos/blue/b.png,2,255.0,blue",
    ]
    assert column(score(f"{words} --top 2 --json"), "top")[1]["y"] == [
        {"index": 1, "value": 255, "label": "green"},
        {"index": 2, "value": 51, "label": "blue"},
    ]
    assert score(f"{words} --label folder -o out.csv --json").json["accuracy"] == pytest.approx(2 / 3)
    (tmp_path / "photos/cut.png").write_bytes(b"\x89PNG\r\n\x1a\n cut")
    assert "photos/cut.png is a damaged image" in score(words, status=2).err


@pytest.mark.parametrize(
    ("file", "content", "status", "says"),
    [
        ("t.csv", 'city,age\n"a\nb",1\n\nOslo,old\nOslo,2\n', 2, "t.csv, line 5, column 2 (age): 'old' is not a"),
        ("t.csv", "city,age\nOslo,1\nOslo\nOslo,2\n", 2, "line 3 has 1 cell"),
        ("t.csv", 'city,age\nOslo,1\n"Os"lo,1\nOslo,2\n', 2, "line 3: a quote"),
        ("t.csv", "city,age\nOslo,1\nOslo,1e39\nOslo,2\n", 2, "line 3, column 2 (age): age takes float32"),
        ("t.csv", "city,age\nOslo,1\nOslo,-1\nOslo,2\n", 3, "t.csv, line 3, column age: "),
        ("t.jsonl", '{"city": "a", "age": 1}\n{"city": "a"}\n{"city": "a", "age": 2}', 2, "line 2, field age has no"),
        ("t.jsonl", '{"city": "a", "age": 1}\n{"city": \n{"city": "a", "age": "2"}', 2, "line 2 is not JSON"),
        ("t.jsonl", '{"city": "a", "age": 1}\n{"city": "a", "age": [1]}\n{"city": "a", "age": 2}', 2, "line 2, field"),
    ],
)
def test_a_bad_row_is_named_or_skipped(score, tmp_path, file, content, status, says):
    (tmp_path / file).write_text(content)
    assert says in score(f"{file} -o out.csv", status=status).err
    assert not (tmp_path / "out.csv").exists()
    assert column(score(f"{file} --json", status=status), "row") == [0]
    assert column(score(f"{file} --limit 1 --json"), "row") == [0]
    assert column(score(f"{file} --skip-bad --json"), "row") == [0, 2]
    document = score(f"{file} --skip-bad --sig fixed -o out.npz --json").json
    assert (document["rows"], document["skipped"]) == (2, 1)
    assert np.load(tmp_path / "out.npz")["row"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("people.csv --sig pictures", "has nothing for"),
        ("people.csv --keep di", "no column of people.csv named 'di'"),
        ("people.csv --label label", "--label needs exactly one output"),
        ("people.csv score --top 1", "no class axis"),
        ("people.csv classes --label age", "line 2: the label is 30.5"),
        ("people.csv -o out.npy", "holds one array"),
        ("people.csv -o out.txt", "cannot write rows"),
        ("people.csv -o people.csv", "--force"),
        ("people.csv x=ones --sig vector", "nothing in people.csv feeds"),
        ("people.csv --sig vector --skip-bad", "every row is bad"),
        ("poeple.csv", "nearest: people.csv"),
        ("'*.parquet'", "no file matches"),
        ("-", "holds no rows"),
    ],
)
def test_a_mistake_is_named(score, tmp_path, words, says):
    assert says in score(words, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["people.csv"]


def test_labels(score, expected):
    labels = np.array([row["label"] for row in ROWS])
    accuracy = (expected["classes"].argmax(1) == labels).mean()
    assert score("people.csv classes --label label --batch 2 -o a.csv --json").json["accuracy"] == accuracy
    assert f"accuracy {accuracy}" in score("people.csv classes --label label").err
    error = score("people.csv score --label label -o b.csv --json").json["mean_error"]
    assert error == pytest.approx(np.abs(expected["score"] - labels).mean())


def test_every_output_format_holds_the_same(score, expected, tmp_path):
    ids = [row["id"] for row in ROWS]
    for extension in ("csv", "jsonl", "parquet", "npz"):
        assert score(f"people.csv --keep id,city --batch 2 -o out.{extension} --json").json["rows"] == 5
    score("people.csv classes --batch 2 -o out.npy")
    with open(tmp_path / "out.csv", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["id"] for row in table] == ["007", "'=1+1", "-5", "010", "011"]
    assert [row["city"] for row in table] == [row["city"] for row in ROWS]
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    parquet, archive = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict(), np.load(tmp_path / "out.npz")
    assert [row["id"] for row in lines] == parquet["id"] == archive["id"].astype(str).tolist() == ids
    for classes in (
        [[row["classes[0]"], row["classes[1]"]] for row in table],
        [row["classes"] for row in lines],
        parquet["classes"],
        archive["classes"],
        np.load(tmp_path / "out.npy"),
    ):
        assert np.array_equal(np.array(classes, np.float32), expected["classes"])


def test_text_in_a_csv_reads_back_and_holds_no_formula(score, tmp_path):
    texts = ["=cmd()", "'=x", " padded ", "@a", "-x", "# 1", 'q"', "-1.5"]
    (tmp_path / "t.jsonl").write_bytes(as_lines([{"text": text} for text in texts]))
    score("t.jsonl --sig echo -o out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert not [row["same"] for row in csv.DictReader(file) if row["same"][0] in "=@-" and row["same"] != "-1.5"]
    assert column(score("out.csv --sig echo --keep row --json"), "same") == texts


def test_text_in_json_lines_reads_back_and_holds_no_control_character(score, tmp_path):
    texts = ['\\"', "a\0\x1b[0m\x7f\x9b\u2028é\n", ""]
    (tmp_path / "t.jsonl").write_bytes(as_lines([{"text": text} for text in texts]))
    result = score("t.jsonl --sig echo --json")
    assert column(result, "same") == texts and all(line.isprintable() for line in result.out.split("\n"))


def test_requests_are_replayed_each_under_its_signature(score, expected, tmp_path):
    feeds = {key: from_python([row[key] for row in ROWS[:2]]) for key in ("age", "city")}
    requests = [encode_request("serving_default", feeds), encode_request("one_file", {"data": from_python("abc")})]
    (tmp_path / "requests").write_bytes(b"".join(map(encode_record, requests)))
    lines = [json.loads(line) for line in score("requests --json").out.splitlines()]
    assert np.array_equal(np.float32([line["score"] for line in lines[:2]]), expected["score"][:2])
    assert lines[2] == {"row": 2, "size": 3}
    assert column(score("requests --limit 1 --json"), "row") == [0]


def test_results_that_depend_on_the_batch_are_noted(score):
    assert column(score("people.csv --sig centred --json"), "y") == [0] * len(ROWS)
    assert score("people.csv own --sig centred").err == score("people.csv --sig fixed").err == ""
    counted = score("people.csv --sig counting --batch 3 --json")
    assert "a run changes the model's state" in counted.err
    assert column(counted, "y") == [row["age"] + runs for row, runs in zip(ROWS, [1, 1, 1, 2, 2], strict=True)]


def test_in_a_named_session_with_the_clients_folder_and_input(session, model, expected, tmp_path):
    session("start", model[0])
    (tmp_path / "later").mkdir()
    (tmp_path / "later/t.csv").write_bytes(as_csv(ROWS))
    assert_scores(session("score", "*.csv", "--json", cwd=tmp_path / "later"), expected)
    assert_scores(session("score", "-", "--json", input=as_lines(ROWS).decode()), expected)


def test_on_a_server(own_shell, model, expected, tmp_path, monkeypatch):
    stay_on_loopback(monkeypatch)
    (tmp_path / "t.csv").write_bytes(as_csv([*ROWS, {**ROWS[0], "age": -1}]))
    with Servers(1) as servers:
        own_shell(f"load {model[0]} {servers.connect}")
        result = own_shell("score t.csv --batch 4 --json", status=3)
        own_shell.begin(tmp_path)
    assert_scores(result, expected)
    assert "t.csv, line 8, column age" in result.err


def test_rows_stream_and_stop_cleanly(tf, tmp_path):
    with frozen(tf, tmp_path / "m.pb"):
        tf.negative(tf.compat.v1.placeholder(tf.float32, [None], name="x"), name="y")
    for stop in ("interrupt", "close"):
        with start_tfsh("score", "m.pb", "-", "--batch", "1", cwd=tmp_path) as process:
            print("x\n1", file=process.stdin, flush=True)
            assert [process.stdout.readline() for _ in range(2)] == ["row,y\n", "0,-1.0\n"]
            if stop == "interrupt":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
                print("2", file=process.stdin, flush=True)
            assert process.wait(60) == (130 if stop == "interrupt" else 0)
            assert process.stderr.read() == ("error: interrupted\n" if stop == "interrupt" else "")


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_short_and_long_strings_reach_the_model_unchanged(score, tmp_path, use_dictionary):
    short = ["", "a\0b", "é" * 11, " x "] * 25
    texts = [*short, *short, *short[1:], "y" * 23, *short]  # the batches cross row groups of both kinds
    table = pa.table({"text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "texts.parquet", row_group_size=100, use_dictionary=use_dictionary)
    score("texts.parquet --sig echo --batch 130 -o same.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "same.parquet")["same"].to_pylist() == texts
