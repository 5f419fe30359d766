"""`--carry`: feed each run's outputs to the next run, as a streaming or recurrent model needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfsh._errors import InputError
from tfsh._graph.dtypes import FLOAT32, STRING, TensorSpec
from tfsh._runtime.client import Client
from tfsh._tasks.request import RunRequest
from tfsh._text import quoted
from tfsh._values.tensor import Tensor, numpy_dtype


class CarriedState:
    """The values that pass from each run to the next. `carry` maps each such input to the output that feeds it.

    Run `request`, which also fetches those outputs, and has zeros for those inputs that the user gave no first value.
    Pass each run's feeds through `feed`, and its results through `update`.
    """

    def __init__(self, client: Client, request: RunRequest, carry: Mapping[str, str]) -> None:
        self.carry = carry
        self.is_used = bool(carry)
        self._original = request
        self._zero_filled: set[str] = set()
        self._values: dict[str, Tensor] = {}
        self.request = request
        self._hidden: set[str] = set()  # the outputs that are fetched only to be carried
        if carry:
            asked = request.fetches or (
                () if request.targets else list(client.names(request.sig, running=True).outputs)
            )
            fetches = list(dict.fromkeys([*asked, *carry.values()]))
            self.request = request._replace(fetches=fetches, files=[self._read_first_values])
            self._hidden = set(carry.values()).difference(asked)

    def hide_default_outputs(self) -> None:
        """Leave the carried outputs out of the results unless the user named them, or there are no others."""
        carried = set(self.carry.values())
        if not self._original.fetches and not carried.issuperset(self.request.fetches):
            self._hidden = carried

    def shown(self, fetches: Sequence[str]) -> list[str]:
        """Return those of a run's fetches that are results for the user."""
        return [name for name in fetches if name not in self._hidden]

    def feed(self, feeds: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return a run's feeds with the carried values in place. The first run keeps its own."""
        return {**feeds, **self._values}

    def widen_zeros(self, feeds: Mapping[str, Tensor], specs: Mapping[str, TensorSpec]) -> None:
        """Give the first run's zeros the batch size of its other `feeds`, where the model leaves that open."""
        batched = [name for name in feeds if name not in self._zero_filled and _has_free_batch_axis(specs[name])]
        for name in self._zero_filled if batched else ():
            self._values[name] = _zeros(specs[name], name, feeds[batched[0]].shape[0])

    def shorten(self, old_size: int, new_size: int, specs: Mapping[str, TensorSpec]) -> None:
        """Keep the state of only the first `new_size` rows, since the last batch of a file may be shorter."""
        for name, value in self._values.items():
            if _has_free_batch_axis(specs[name]) and value.shape[0] == old_size:
                self._values[name] = value.rows(slice(new_size))

    def update(self, results: Mapping[str, Tensor], specs: Mapping[str, TensorSpec]) -> dict[str, Tensor]:
        """Keep the carried outputs of a run for the next one, and return the results for the user."""
        for name, output in self.carry.items():
            value, spec = results.get(output), specs[name]
            if value is None:
                raise InputError(f"--carry takes one tensor for {name}, and {output} is not one")
            if spec.dtype not in (None, value.dtype) or not spec.accepts_shape(value.shape):
                raise InputError(f"--carry cannot feed {output} {value.spec} to {name} {spec}", "write INPUT=OUTPUT")
            self._values[name] = value
        return {name: value for name, value in results.items() if name not in self._hidden}

    def _read_first_values(self, inputs: Sequence[str], spec_of: Callable[[str], TensorSpec]) -> dict[str, Tensor]:
        """Read the request's files of feeds, and add zeros for each carried input that still has no value."""
        feeds = self._original.read_files(inputs, spec_of)
        for name in self.carry:
            if name not in feeds and name not in self._original.feeds:
                feeds[name] = _zeros(spec_of(name), name, 1)
                self._zero_filled.add(name)
        return feeds


def _has_free_batch_axis(spec: TensorSpec) -> bool:
    return spec.shape is not None and spec.shape[:1] == (None,)


def _zeros(spec: TensorSpec, name: str, batch_size: int) -> Tensor:
    """Return the first value of a carried input. Only the size of its first axis may be open."""
    if spec.shape is None or None in spec.shape[1:]:
        raise InputError(
            f"{name} is {spec}, so the shape of its first value is not known",
            f"give that value: {quoted(f'{name}=zeros(1,N)')}",
        )
    shape = [batch_size if size is None else size for size in spec.shape]
    dtype = spec.dtype or FLOAT32
    return Tensor(dtype, np.full(shape, b"", object) if dtype == STRING else np.zeros(shape, numpy_dtype(dtype)))
