"""How a model is to be loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfsh._errors import InputError
from tfsh._graph import protos

MAX_THREADS = 1024
MAX_DEVICES = 256


class LoadOptions(NamedTuple):
    tags: Sequence[str] | None = None
    sig: str | None = None  # the signature to use when a command names none
    checkpoint: str | None = None
    init: bool = False
    soft_placement: bool = False
    clear_devices: bool = False
    config: str | None = None  # a ConfigProto in text form
    threads: int | None = None
    functions: Sequence[str] = ()
    plugins: Sequence[str] = ()
    connect: str | None = None

    def config_proto(self) -> protos.ConfigProto:
        config = protos.ConfigProto()
        if self.config:
            from tfsh._model.read.parse import parse_text

            parse_text(self.config, config, "--config")
        if self.soft_placement:
            config.allow_soft_placement = True
        if self.threads is not None:
            if not 0 < self.threads <= MAX_THREADS:
                raise InputError(f"--threads takes 1 to {MAX_THREADS}, not {self.threads}")
            config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = self.threads
        if max(config.intra_op_parallelism_threads, config.inter_op_parallelism_threads) > MAX_THREADS:
            raise InputError(f"--config asks for more than {MAX_THREADS} threads")
        if not all(0 <= count <= MAX_DEVICES for count in config.device_count.values()):
            raise InputError(f"--config: a device_count is 0 to {MAX_DEVICES}")
        return config
