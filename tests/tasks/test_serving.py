"""TF Serving's rules, each as its source has it: for REST requests, for warm-up files and for batching."""

import json
import shutil

import numpy as np
import pytest

from tfsh._formats.prediction_logs import encode_request
from tfsh._graph import protos
from tfsh._records import encode_record
from tfsh._values.conform import from_python

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
DTYPES = ["float32", "float64", "int32", "int64", "uint8", "uint32", "bool", "string", "float16", "bfloat16", "uint16"]


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("serving") / "served"

    def signature(inputs, outputs, method="predict"):
        infos = [
            {key: v1.saved_model.build_tensor_info(tensor) for key, tensor in tensors.items()}
            for tensors in (inputs, outputs)
        ]
        return v1.saved_model.build_signature_def(*infos, f"tensorflow/serving/{method}")

    with tf.Graph().as_default(), v1.Session() as session:
        x, pairs = v1.placeholder(tf.float32, [None, 1]), v1.placeholder(tf.float32, [None, None])
        gain = v1.placeholder_with_default([1.0], [None])
        records = {"inputs": v1.placeholder(tf.string, [None])}
        features = {"x": tf.io.FixedLenFeature([], tf.float32), "n": tf.io.FixedLenFeature([], tf.int64, 0)}
        parsed = tf.io.parse_example(records["inputs"], features)
        value = parsed["x"] + tf.cast(parsed["n"], tf.float32)
        scores = tf.stack([value, -value], 1)
        signatures = {
            "serving_default": signature({"x": x}, {"y": x * 0.5 + 2}),
            "product": signature({"x": pairs}, {"y": pairs @ tf.ones([2, 1])}),
            "gain": signature({"x": x, "gain": gain}, {"y": x * gain[:, None]}),
            "half_out": signature({"x": x}, {"y": tf.cast(x, tf.float16)}),
            "no_inputs": signature({}, {"y": tf.constant([1.0])}),
            "totals": signature({"x": x}, {"y": -x, "sum": tf.reduce_sum(x), "kept": tf.reduce_sum(x, 0)}),
            "regress": signature(records, {"outputs": value}),
            "classify": signature(records, {"scores": scores, "ids": tf.cast(value, tf.float16)}, "classify"),
            "three": signature(records, {"scores": scores, "a": value, "b": value}, "classify"),
            "other_key": signature(records, {"y": value}, "regress"),
            "regress_once": signature(records, {"outputs": value[:1]}, "regress"),
            "classify_once": signature(records, {"scores": scores[:1]}, "classify"),
        }
        for name in DTYPES:
            fed = v1.placeholder(name, [None])
            signatures[name] = signature({"x": fed}, {"y": tf.identity(fed)})
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return folder


@pytest.fixture
def served(shell, model):
    shell(f"load {model}")
    return shell


def post(shell, signature, body, status=0):
    """Send the keys of a request, as they are written."""
    return shell("run @- --rest", input=f'{{"signature_name": "{signature}", {body}}}', status=status)


ANSWERED = {
    "the quickstart, against the declared shape": ("serving_default", '"instances": [1.0, 2.0, 5.0]', [2.5, 3, 4.5]),
    "an integer is rounded to float32": ("float32", '"instances": [16777217]', [16777216]),
    "and to float64": ("float64", '"instances": [9007199254740993]', [9007199254740992]),
    "a large float is infinite": ("float32", '"instances": [1e39, -Infinity]', [np.inf, -np.inf]),
    "an int64 is exact": ("int64", '"instances": [9007199254740993]', [9007199254740993]),
    "a narrow integer wraps": ("uint8", '"instances": [300]', [44]),
    "bools": ("bool", '"inputs": [true, false]', [True, False]),
    "base64": ("string", '"instances": [{"b64": "YQ=="}, "b"]', ["a", "b"]),
    "extra keys under inputs": ("float32", '"inputs": {"x": [1], "other": null}', [1]),
    "every input": ("gain", '"instances": [{"x": [2], "gain": 3}]', [[6]]),
    "method names are not checked": ("regress", '"examples": [{"x": 4.0}]', [4]),
    "a bool is an int64 feature": ("regress", '"examples": [{"x": 4.0, "n": true}]', [5]),
    "classify beside another output": ("classify", '"examples": [{"x": 1.0}]', [[["", 1], ["", -1]]]),
}
REFUSED = {
    "1.0 for an integer": ("int32", '"instances": [1.0]', "no point or exponent"),
    "1e3 for an integer": ("int64", '"instances": [1e3]', "no point or exponent"),
    "an integer out of range": ("uint32", '"instances": [-1]', "uint32"),
    "0 for a bool": ("bool", '"instances": [0]', "true or false"),
    "1 for a bool": ("bool", '"inputs": [1]', "true or false"),
    "a bool for a float": ("float32", '"instances": [true]', "only a number"),
    "a bool for an integer": ("int32", '"instances": [true]', "only an integer"),
    "null": ("float32", '"instances": [1, null]', "x[1] is null"),
    "a quoted number": ("float32", '"instances": ["1"]', "only a number"),
    "a quoted NaN": ("float32", '"instances": ["NaN"]', "only a number"),
    "a number for a string": ("string", '"instances": [1]', "only a string"),
    "float16": ("float16", '"instances": [1]', "cannot carry x (float16)"),
    "bfloat16": ("bfloat16", '"instances": [1]', "cannot carry x (bfloat16)"),
    "uint16": ("uint16", '"instances": [1]', "cannot carry x (uint16)"),
    "a float16 output": ("half_out", '"instances": [[1]]', "cannot carry y (float16)"),
    "a signature with no inputs": ("no_inputs", '"inputs": {}', "has no inputs"),
    "extra keys under instances": ("float32", '"instances": [{"x": 1, "other": 2}]', "instances with other"),
    "a default left out of instances": ("gain", '"instances": [{"x": [2]}]', "even one with a default: gain"),
    "a default left out of inputs": ("gain", '"inputs": {"x": [[2]]}', "even one with a default: gain"),
    "an unnamed value for two inputs": ("gain", '"instances": [[2]]', "which input"),
    "ragged rows": ("product", '"instances": [[1, 2], [3]]', "ragged"),
    "a trailing comma": ("float32", '"instances": [1,]', "strict JSON"),
    "a feature of mixed types": ("regress", '"examples": [{"x": 1.0, "unused": [1, 2.5]}]', "all floats"),
    "a null feature": ("regress", '"examples": [{"x": 1.0, "n": null}]', "refuses the feature n"),
    "a float for an int64 feature": ("regress", '"examples": [{"x": 1.0, "n": 1.0}]', "a float32 feature"),
    "a method name without its keys": ("other_key", '"examples": [{"x": 1.0}]', "takes no examples"),
    "classify with three outputs": ("three", '"examples": [{"x": 1.0}]', "takes no examples"),
    "too few regressions": ("regress_once", '"examples": [{"x": 1.0}, {"x": 2.0}]', "shape [2] or [2,1]"),
    "too few classifications": ("classify_once", '"examples": [{"x": 1.0}, {"x": 2.0}]', "shape [2,K]"),
}


def test_requests_that_a_server_answers(served):
    for rule, (signature, body, expected) in ANSWERED.items():
        assert list(post(served, signature, body).json.values()) == [expected], rule
    assert served("run @- --rest", input='{"instances": [2], "id": 7}').json == {"predictions": [3]}


def test_requests_that_a_server_refuses(served):
    for rule, (signature, body, reason) in REFUSED.items():
        assert reason in post(served, signature, body, status=2).err, rule


def test_feeds_on_the_line_follow_the_same_rules(served):
    assert "even one with a default" in served("run x=[[1]] --sig gain --rest", status=2).err
    assert "and not mul" in served("run x=[[1]] mul=[[1]] --rest", status=2).err


def curl(shell, words, **options):
    document = shell(f"snippet {words} --lang curl --json", **options).json
    return document["url"], document["body"]


def test_a_snippet_is_a_request_that_a_server_answers(served):
    _, body = curl(served, "@-", input='{"instances": [1.0, 2.0, 5.0]}')
    assert served("run @- --rest", input=body).json == {"outputs": [2.5, 3, 4.5]}
    for signature, verb in (("classify", "classify"), ("three", "predict"), ("other_key", "predict")):
        url, body = curl(served, f"""'inputs=[example({{"x": 1.0}})]' --sig {signature}""")
        assert url.endswith(f"served:{verb}")
        served("run @- --rest", input=body)
    assert "y (float16)" in served("snippet --sig half_out --lang curl", status=2).err


def test_a_snippets_url_is_completed(served):
    urls = {
        "localhost:8501": "http://localhost:8501/v1/models/served:predict",
        "https://localhost/": "https://localhost/v1/models/served:predict",
        "localhost:9/v1/models/m/labels/stable": "http://localhost:9/v1/models/m/labels/stable:predict",
        "http://localhost/v1/models/m:classify?key=1": "http://localhost/v1/models/m:predict?key=1",
    }
    assert {given: curl(served, f"--url '{given}'")[0] for given in urls} == urls
    assert "REST API" in served("snippet --url grpc://localhost:8500", status=2).err


@pytest.fixture
def warmed(shell, model, tmp_path):
    """Loads a copy of the model whose warm-up file has the given records."""

    def warmed(*records):
        shutil.copytree(model, tmp_path / "m", dirs_exist_ok=True)
        (tmp_path / "m/assets.extra").mkdir(exist_ok=True)
        (tmp_path / "m" / WARMUP_FILE).write_bytes(b"".join(map(encode_record, records)))
        shell("load m")

    return warmed


def example_log(method, signature, count=1):
    log = protos.PredictionLog()
    request = getattr(log, f"{method}_log").request
    request.model_spec.signature_name = signature
    for _ in range(count):
        request.input.example_list.examples.add().features.feature["x"].float_list.value.append(1)
    return log.SerializeToString()


def multi_inference_log(*tasks):
    log = protos.PredictionLog()
    request = log.multi_inference_log.request
    request.input.example_list.examples.add().features.feature["x"].float_list.value.append(1)
    for model_name, method in tasks:
        task = request.tasks.add(method_name=f"tensorflow/serving/{method}")
        task.model_spec.name, task.model_spec.signature_name = model_name, method
    return log.SerializeToString()


def test_a_good_warm_up_file_passes_and_survives_a_repair(shell, warmed, tmp_path):
    quickstart = encode_request("serving_default", {"x": from_python([1.0, 2.0, 5.0])})
    both = multi_inference_log(("m", "regress"), ("m", "classify"))
    warmed(quickstart, example_log("regress", "regress"), example_log("classify", "classify"), both)
    shell("check --run --sig serving_default; check --run --sig classify; export repaired/ --repair")
    assert (tmp_path / "repaired" / WARMUP_FILE).read_bytes() == (tmp_path / "m" / WARMUP_FILE).read_bytes()
    lines = shell(f"score m/{WARMUP_FILE} --limit 3 --json").out.splitlines()
    assert [json.loads(line)["y"] for line in lines] == [2.5, 3, 4.5]


def test_warm_up_requests_that_stop_a_server(shell, warmed):
    cases = [
        (example_log("classify", "three"), "", "one or two outputs"),
        (example_log("regress", "other_key"), "", "called outputs"),
        (example_log("regress", "regress", 0), "", "no examples"),
        (multi_inference_log(("", "regress")), "", "name the same model"),
        (multi_inference_log(("m", "regress"), ("m", "regress")), "", "twice"),
        (example_log("regress", "regress_once", 2), "--run --sig regress_once", "shape [2] or [2,1]"),
        (encode_request("product", {"x": from_python([1.0])}), "--run --sig product x=[[1,2]]", "record 0 fails"),
    ]
    for record, options, reason in cases:
        warmed(record)
        (problem,) = shell(f"check {options} --json", status=1).json["problems"]
        assert problem["kind"] == "bad-warmup" and reason in problem["message"]


def test_an_output_without_a_row_axis_breaks_batching(served):
    def warnings(signature):
        found = served(f"check --run --sig {signature} --json").json["warnings"]
        return [each for each in found if each["kind"] != "newer-producer"]  # true of an older $TFSH_LIB

    (warning,) = warnings("totals")
    assert warning["kind"] == "no-row-axis" and "in kept float32[1], sum float32[] for 1 row" in warning["message"]
    assert warnings("serving_default") == []


def test_only_an_unedited_export_keeps_its_fingerprint_and_debug_info(shell, demo, tmp_path):
    shutil.copytree(demo / "cnn", tmp_path / "m")
    (tmp_path / "m/debug").mkdir()
    (tmp_path / "m/debug/saved_model_debug_info.pb").write_bytes(b"\n\x01a")

    def contents(folder):
        paths = filter(lambda path: path.is_file(), (tmp_path / folder).rglob("*"))
        return {str(path.relative_to(tmp_path / folder)): path.read_bytes() for path in paths}

    original = contents("m")
    assert "fingerprint.pb" in original
    shell("load m; export copy/; export m/ --force; export renamed/ --rename image=pixels")
    assert contents("copy") == contents("m") == original
    assert not {"fingerprint.pb", "debug/saved_model_debug_info.pb"} & contents("renamed").keys()
    shell(f"load m --checkpoint {demo}/cnn-v2/variables/variables; export copy/ --force")
    assert contents("copy").keys() == original.keys() - {"fingerprint.pb"}
