"""Write tfsh/_graph/tensorflow.desc from the installed tensorflow wheel: python scripts/make_schema.py"""

import importlib
from pathlib import Path

from google.protobuf import descriptor_pb2

MODULES = """
example.example framework.kernel_def framework.variable protobuf.config protobuf.saved_model protobuf.tensor_bundle
protobuf.tensorflow_server protobuf.trackable_object_graph util.saved_tensor_slice
""".split()  # noqa: SIM905

# The part of TF Serving's API that a warm-up file uses, which the wheel does not carry. A field is its name, number and
# type, then whether it is a list, a map from text, or one of a choice. Fields left out here survive as unknown ones.
SERVING = {
    "ModelSpec": ["name 1 string", "signature_name 3 string"],
    "ExampleList": ["examples 1 .tensorflow.Example list"],
    "ExampleListWithContext": ["examples 1 .tensorflow.Example list", "context 2 .tensorflow.Example"],
    "Input": ["example_list 1 ExampleList kind", "example_list_with_context 2 ExampleListWithContext kind"],
    "PredictRequest": ["model_spec 1 ModelSpec", "inputs 2 .tensorflow.TensorProto map", "output_filter 3 string list"],
    "ClassificationRequest": ["model_spec 1 ModelSpec", "input 2 Input"],
    "RegressionRequest": ["model_spec 1 ModelSpec", "input 2 Input"],
    "InferenceTask": ["model_spec 1 ModelSpec", "method_name 2 string"],
    "MultiInferenceRequest": ["tasks 1 InferenceTask list", "input 2 Input"],
    "ClassifyLog": ["request 1 ClassificationRequest"],
    "RegressLog": ["request 1 RegressionRequest"],
    "PredictLog": ["request 1 PredictRequest"],
    "PredictStreamedLog": ["request 1 PredictRequest list"],
    "MultiInferenceLog": ["request 1 MultiInferenceRequest"],
    "SessionRunLog": [],
    "PredictionLog": [
        "classify_log 2 ClassifyLog log_type",
        "regress_log 3 RegressLog log_type",
        "multi_inference_log 4 MultiInferenceLog log_type",
        "session_run_log 5 SessionRunLog log_type",
        "predict_log 6 PredictLog log_type",
        "predict_streamed_log 7 PredictStreamedLog log_type",
    ],
}


def add_field(message: descriptor_pb2.DescriptorProto, name: str, number: str, kind: str, role: str = "") -> None:
    field = message.field.add(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if role in ("list", "map") else field.LABEL_OPTIONAL
    if role == "map":
        entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        add_field(entry, "key", "1", "string")
        add_field(entry, "value", "2", kind)
        kind = f"{message.name}.{entry.name}"
    elif role not in ("", "list"):
        if not message.oneof_decl:
            message.oneof_decl.add(name=role)
        field.oneof_index = 0
    if kind == "string":
        field.type = field.TYPE_STRING
    else:
        field.type = field.TYPE_MESSAGE
        field.type_name = kind if kind.startswith(".") else f".tensorflow.serving.{kind}"


def serving_file() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="serving.proto", package="tensorflow.serving", syntax="proto3")
    file.dependency.extend(["tensorflow/core/example/example.proto", "tensorflow/core/framework/tensor.proto"])
    for name, fields in SERVING.items():
        message = file.message_type.add(name=name)
        for field in fields:
            add_field(message, *field.split())
    return file


def main() -> None:
    files: dict[str, descriptor_pb2.FileDescriptorProto] = {}

    def add(file) -> None:
        for dependency in file.dependencies:  # a pool wants them first
            add(dependency)
        if file.name not in files:
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            files[file.name].ClearField("options")

    for module in MODULES:
        add(importlib.import_module(f"tensorflow.core.{module}_pb2").DESCRIPTOR)
    add(importlib.import_module("tensorflow.python.training.checkpoint_state_pb2").DESCRIPTOR)
    files["serving"] = serving_file()
    target = Path(__file__).parent.parent / "tfsh/_graph/tensorflow.desc"
    target.write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
