"""Values that results must have."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypedDict

from tfsh._errors import InputError
from tfsh._graph.dtypes import Spec
from tfsh._values.compare import compare
from tfsh._values.tensor import Tensor


class Verdict(TypedDict):
    ok: bool
    failures: list[str]


class Expected(NamedTuple):
    """A value is read only when its result is there, since that decides its dtype."""

    values: Mapping[str, Callable[[Spec, str], Tensor]]
    rtol: float = 1e-5
    atol: float = 1e-8
    optional: Collection[str] = ()  # results that a command may rightly come without

    def judge(self, results: Mapping[str, Tensor]) -> Verdict:
        failures = []
        for name in self.values:
            if name in results:
                failures.append(self._mismatch(name, results[name]))
            elif name not in self.optional:
                failures.append(f"{name}: there is no such result")
        return {"ok": not any(failures), "failures": list(filter(None, failures))}

    def _mismatch(self, name: str, actual: Tensor) -> str | None:
        read = self.values[name]
        try:
            expected = read(actual.spec, name)
        except InputError:  # another shape is a wrong answer, not a wrong command
            expected = read(Spec(actual.dtype), name)
        difference = compare(actual, expected, self.rtol, self.atol)
        if difference.same:
            return None
        if difference.reason or difference.index is None:
            return f"{name}: {difference.reason}"
        at = f"{name}{list(difference.index) if difference.index else ''}"
        worst = f"{at} is {actual.array[difference.index]!s}, not {expected.array[difference.index]!s}"
        return f"{worst} ({difference.count:,} of {actual.array.size:,} values differ)"
