"""Each parser of our own as a function of bytes, which may only return or raise InputError.

test_fuzz.py gives them seeded mutations, and scripts/fuzz.py gives them to atheris.
"""

import io
import mmap
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import numpy as np
from graphs import file_feeds
from safetensors.numpy import save as save_safetensors

from tfsh._commands.kit.options import COMMON_OPTIONS
from tfsh._errors import InputError
from tfsh._feeds.parse import parse_value
from tfsh._formats.prediction_logs import decode_request, encode_request
from tfsh._formats.preprocessor_config import _read_steps, read_preprocessor_config
from tfsh._formats.records.tfrecord_reader import record_batches
from tfsh._formats.scope import ValueScope
from tfsh._formats.wav import WavLayout, encode_wav
from tfsh._graph import protos, wire
from tfsh._graph.dtypes import FLOAT32, INT32, STRING, TensorSpec
from tfsh._graph.iterations import at_iteration, split_iteration
from tfsh._graph.stablehlo.reader import ModuleReader
from tfsh._library.process import wheel_library
from tfsh._model import state
from tfsh._model.converted.reader import read_converted
from tfsh._model.model import ModelSource, from_message
from tfsh._model.names import NameResolver
from tfsh._model.options import LoadOptions
from tfsh._model.read import checkpoint, skip_weights
from tfsh._model.read.parse import parse_bytes, parse_file
from tfsh._notes import discard, notes_to
from tfsh._records import encode_record, is_tfrecord
from tfsh._runtime.workspace import Workspace
from tfsh._shell import arguments, server
from tfsh._shell.words import statements_in, tokens
from tfsh._tasks.debug.breakpoints import parse_condition
from tfsh._tasks.look.first_command import suggest_command
from tfsh._tasks.look.overview import overview
from tfsh._values.tensor import Tensor

_SPECS = (TensorSpec(), TensorSpec(FLOAT32, (None, 2)), TensorSpec(STRING, (None,)), TensorSpec(INT32, ()))
_SCRATCH = tempfile.TemporaryDirectory(prefix="tfsh-fuzz-")


def _file(name, data):
    path = Path(_SCRATCH.name, name)
    path.write_bytes(data)
    return str(path)


def words(data):
    text = data.decode(errors="surrogateescape")
    ends = [0, *(position for token in tokens(text) for position in (token.start, token.end))]
    assert ends == sorted(ends) and ends[-1] <= len(text)
    for statement, _ in statements_in(text.split("\n")):
        if not isinstance(statement, InputError) and statement.words:
            with suppress(InputError):
                command, rest = arguments.choose_command(statement.words, COMMON_OPTIONS)
                args, positional = arguments.split_options(rest, [*command.options, *COMMON_OPTIONS], "", command.name)
                arguments.bind_arguments(command, args, positional, "")


def _value(text):
    for spec in _SPECS:
        with suppress(InputError):
            assert spec.accepts_shape(parse_value(text, spec, ValueScope(cwd=_SCRATCH.name)).shape)


def literal(data):
    if b"@" not in data:  # it would name any file of this machine
        _value(data.decode(errors="surrogateescape"))


def csv(data):
    _value(f"@{_file('value.csv', data)}")


def model(data):
    message = parse_bytes(data, "model").message
    if message.DESCRIPTOR.name != "CheckpointState" and not (
        isinstance(message, protos.SavedModel) and not message.meta_graphs
    ):
        loaded = from_message(message, ModelSource("model", "model"))
        names = NameResolver(loaded, loaded.signature())
        overview(names)
        suggest_command(names)
        for path in names.node_paths():
            names.short_name(path)
        state.saved_keys(loaded)
        state.initialisers(loaded)
        state.assets(loaded)


def scanner(data):
    with suppress(wire.MalformedMessage), mmap.mmap(-1, len(data) + 1) as mapped:
        mapped.write(data)
        assert len(skip_weights.without_weights(mapped, "SavedModel", large=8)) <= len(mapped)


def index(data):
    for version in (1, 2):
        with suppress(InputError):
            checkpoint.Checkpoint(_file("saved", b""), version, [_file("saved.index", data)]).names  # noqa: B018


def request(data):
    with suppress(server.BadRequest):
        server.decode_request(data)


def records(data):
    """As a file, and as the one record of a sound file, since a mutation seldom keeps the checksums."""
    for content in (encode_record(data), data) if is_tfrecord(data) else (encode_record(data),):
        for block in record_batches(io.BytesIO(content), "records"):
            for name in block.examples.column_names.names:
                for spec in _SPECS:
                    with suppress(InputError):
                        block.values(name, spec)
                with suppress(InputError):
                    assert len(block.cells(name)) == block.size


def warmup(data):
    decode_request(data)


def _feeds(file, data):
    inputs = {"x": _SPECS[1], "word": _SPECS[2]}
    for name, tensor in file_feeds(f"@{_file(file, data)}", inputs, ValueScope()).items():
        assert inputs[name].accepts_shape(tensor.shape)


def rest(data):
    _feeds("request.json", data)


def lines(data):
    _feeds("rows.jsonl", data)


def iterations(data):
    name, selector = split_iteration(data.decode(errors="surrogateescape"))
    assert split_iteration(at_iteration(name, selector)) == (name, selector)


def conditions(data):
    condition = parse_condition(data.decode(errors="surrogateescape"))
    assert parse_condition(str(condition)) == condition


def wav(data):
    _value(f"@{_file('sound.wav', data)}")


def safetensors(data):
    _value(f"@{_file('weights.safetensors', data)}")


def converted(data):
    """A TFLite or an ONNX model, and what `info` says of it."""
    path = _file("converted", data)
    if loaded := read_converted(ModelSource(path, path)):
        for signature in loaded.signatures.values():
            overview(NameResolver(loaded, signature))


def stablehlo(data):
    """The text of a module. A module that cannot be opened stays one op."""
    node = protos.NodeDef(name="call", op="XlaCallModule")
    node.attr["module"].s = data
    with notes_to(discard):
        return ModuleReader(lambda module: module.decode(errors="replace")).functions(node)


def preprocessor(data):
    _read_steps.cache_clear()
    read_preprocessor_config(_file("preprocessor_config.json", data))


TARGETS = (
    *(words, literal, csv, model, scanner, index, request, records, warmup, rest, lines, iterations, conditions),
    *(wav, safetensors, converted, stablehlo, preprocessor),
)


def _module_text(path):
    """The module of a JAX export, as the wheel's library prints it."""
    with closing(Workspace(wheel_library())) as workspace:
        workspace.load(str(path), LoadOptions())
        nodes = (node for function in workspace.model.functions.values() for node in function.node_def)
        module = next(node for node in nodes if node.op == "XlaCallModule").attr["module"].s
        return workspace.registry().module_text(module).encode()


def _onnx_model():
    from onnx import TensorProto, helper, numpy_helper

    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2])] for name in "xy")
    nodes = [
        helper.make_node("Constant", [], ["zero"], value=numpy_helper.from_array(np.int8(1))),
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"], axis=0),
        helper.make_node("Transpose", ["q"], ["t"]),
        helper.make_node("DequantizeLinear", ["t", "scale", "zero"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "graph", x, y, [numpy_helper.from_array(np.float32(0.5), "scale")])
    return helper.make_model(graph).SerializeToString()


def _examples():
    plain, sequence = protos.Example(), protos.SequenceExample()
    plain.features.feature["age"].float_list.value[:] = [31, 2]
    plain.features.feature["city"].bytes_list.value[:] = [b"Oslo"]
    sequence.context.feature["id"].int64_list.value[:] = [-7]
    for step in ([1, 300], [2]):
        sequence.feature_lists.feature_list["clicks"].feature.add().int64_list.value[:] = step
    return [each.SerializeToString(deterministic=True) for each in (plain, sequence)]


@cache
def seeds(demo):
    """For each target, inputs that it accepts, from the folder of examples/make_demo.py."""
    saved = (demo / "log/saved_model.pb").read_bytes()
    texts = [(demo / name).read_bytes() for name in ("pipeline.pbtxt", "library.pbtxt")]
    small = protos.SavedModel.FromString(saved)
    small.meta_graphs[0].ClearField("meta_info_def")
    return {
        words: [
            b'run y x=[[1, 2],\n [3]] "a b" --timeout=1 > f & # c',
            b"prun setup --feeds a,b ^t; dequeue 0 -n3 | wc\n!ls",
        ],
        literal: [
            b"[[1, -2.5e3], [nan, 0x1f]]",
            b'example([{"a": [1], "b": b"\\xff"}])',
            b"int64(randint(0, 9, 2))",
            b"full(7)",
        ],
        csv: [b"\xef\xbb\xbfTitle\r\n\r\na;b\r\n1,5;2\r\n", b'"x, y",z\n1,"2"\n', "1\t2\n".encode("utf-16")],
        model: [
            small.SerializeToString(),
            *texts,
            parse_file(str(demo / "pipeline.pbtxt")).message.SerializeToString(),
        ],
        scanner: [saved],
        index: [(demo / "log/variables/variables.index").read_bytes()],
        request: [b"0.1.0\0argv\0/\x001\0A=b\0run\0x=1"],
        records: [b"".join(map(encode_record, _examples())), *_examples()],
        warmup: [encode_request("serving_default", {"x": Tensor(FLOAT32, np.ones((1, 2), "float32"))})],
        rest: [
            b'{"signature_name": "", "instances": [{"x": [1, NaN], "word": {"b64": "AP8="}}]}',
            b'{"inputs": {"x": [[1, 2.5e3]], "word": ["a"]}}',
            b'{"context": {"id": 1}, "examples": [{"age": [31.5], "city": "Oslo"}]}',
        ],
        lines: [b'{"x": [1, 2.5], "word": "a"}\n\n{"x": [NaN, "3"], "word": {"b64": "AP8="}, "id": null}\n'],
        iterations: [b"loop/h:1@3,-1", b"grown@*"],
        conditions: [b"max > 100", b"value == true", b"mean<=-1e-3"],
        wav: [encode_wav(np.linspace(-1, 1, 8).reshape(4, 2), WavLayout(1, 2, 16000, 2, None))],
        safetensors: [save_safetensors({"w": np.ones((1, 2), "float32")})],
        converted: [(demo / "cnn-int8.tflite").read_bytes(), _onnx_model()],
        stablehlo: [_module_text(demo / "jax")],
        preprocessor: [
            b'{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 224}, "crop_pct": 0.875,'
            b' "do_normalize": true, "image_mean": [0.5, 0.5, 0.5], "image_std": 0.2, "resample": 3}'
        ],
    }


def attempt(target, data):
    with suppress(InputError):
        target(data)
