"""Write tfsh/_graph/tensorflow.desc from the installed tensorflow wheel: python scripts/make_schema.py"""

import importlib
from pathlib import Path

from google.protobuf import descriptor_pb2

MODULES = """
example.example framework.kernel_def framework.variable protobuf.config protobuf.saved_model protobuf.tensor_bundle
protobuf.tensorflow_server protobuf.trackable_object_graph util.saved_tensor_slice
""".split()  # noqa: SIM905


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
    target = Path(__file__).parent.parent / "tfsh/_graph/tensorflow.desc"
    target.write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
