"""Derivatives of a tensor of the graph, or of a result on the tape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from tfsh._errors import InputError, listed, unknown
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import Ref
from tfsh._model.names import is_glob
from tfsh._runtime.client import Client
from tfsh._runtime.gradients.in_graph import GraphProblem
from tfsh._runtime.gradients.library import Building
from tfsh._runtime.gradients.problem import Feeds, Problem
from tfsh._tasks.request import Feed, RunRequest, prepare
from tfsh._values.compare import compare
from tfsh._values.parse import parse_value
from tfsh._values.scope import Scope
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    from tfsh._analysis.gradient_check import Verdict

Directions = Sequence[tuple[str | None, Feed]]  # by the name of an x, or in order


class GradientChecks(TypedDict):
    ok: bool
    results: dict[str, Verdict]


class _Outputs(TypedDict):
    outputs: dict[str, Tensor]  # by x; going forward, by y


class GradDocument(_Outputs, total=False):
    check: GradientChecks


def grad(
    client: Client,
    y: str,
    wrt: Sequence[str],
    request: RunRequest | None = None,
    *,
    dy: Feed | None = None,
    forward: bool = False,
    dx: Directions = (),
    check: bool = False,
) -> GradDocument:
    """The gradient of the sum of `y`, weighted by `dy`; with `forward`, how `y` changes along `dx`.

    `y` may end in an index. If it is a $NAME, it and `wrt` are values on the tape.
    """
    with derivative(client, y, wrt, request or RunRequest(), dy=dy, forward=forward, dx=dx, check=check) as found:
        return found.compute()


@contextmanager
def derivative(
    client: Client,
    y: str,
    wrt: Sequence[str],
    request: RunRequest,
    *,
    dy: Feed | None,
    forward: bool,
    dx: Directions,
    check: bool,
) -> Iterator[Derivative]:
    """`grad` in two steps, for a caller that needs the results' names before anything has run."""
    if dy if forward else dx:
        raise InputError("--forward takes --dx, not --dy" if forward else "--dx goes with --forward")
    if not wrt:
        raise InputError("--wrt needs a name")
    y, index = _split_index(y)
    problem, feeds, named = _on_tape(client, y, wrt, request) if y[:1] == "$" else _in_graph(client, y, wrt, request)
    with closing(problem):
        _check_dtypes(problem, named, check, "write 1.0, not 1" if y[:1] == "$" else None)
        with client.progress("differentiating"):
            xs = problem.connected(seeded=bool(dy or index) and not forward)
        if (apart := [name for name in named if name not in xs]) or not xs:
            raise problem.unconnected(apart or wrt)
        yield Derivative(client, problem, feeds, xs, index, dy, dx if forward else None, check, request.timeout)


def _split_index(word: str) -> tuple[str, str]:
    """'scores[0,1]' is ('scores', '[0,1]')."""
    parts = re.fullmatch(r"(.*?)((?:\[[-\d\s,:.]*\])*)", word, re.DOTALL)
    assert parts
    return parts[1], parts[2]


def _in_graph(client: Client, y: str, wrt: Sequence[str], request: RunRequest) -> tuple[Problem, Feeds, list[str]]:
    """The problem, its feeds, and the xs that were named rather than matched by a glob."""
    if stray := [*request.fetches, *request.targets]:
        raise InputError(f"grad takes one tensor, and {stray[0]!r} is a second", "list the xs with commas: --wrt a,b")
    if stray := [word for word in wrt if word[:1] == "$"]:
        raise InputError(f"{stray[0]} is a stored value, but {y} is in the graph", f"feed it: --wrt X X={stray[0]}")
    names = client.names(request.sig, running=True).reaching([y, *wrt])
    names.tensor(y)  # a wrong name is reported without waiting for the library
    xs = list(dict.fromkeys(name for word in wrt for name in names.expand(word)))
    for name in xs:
        names.tensor(name, "feed")
    prepared = prepare(client, request._replace(fetches=[y]))
    session, building = prepared.plan.session, client.workspace.part(Building)
    fed = {name: tensor.dtype for name, tensor in prepared.feeds.items()}
    key = (GraphProblem, prepared.names, y, tuple(xs), *fed)
    problem = session.once(key, lambda: GraphProblem(building, session, prepared.names, y, xs, fed))
    feeds = {problem.fed[name]: tensor for name, tensor in prepared.feeds.items()}
    return problem, feeds, [word for word in wrt if not is_glob(word)]


def _on_tape(client: Client, y: str, wrt: Sequence[str], request: RunRequest) -> tuple[Problem, Feeds, list[str]]:
    from tfsh._runtime.gradients.on_tape import TapeProblem
    from tfsh._tasks.compute.stored import bare_name, named_value
    from tfsh._tasks.compute.tape import recorded

    if request.fetches or request.feeds or request.files or request.targets:
        raise InputError(f"{y} is on the tape, which takes no feeds", "its inputs are the values that were recorded")
    record = recorded(client)
    xs: dict[str, Tensor | Ref] = {}
    for word in wrt:
        if word[:1] == "$":
            xs[bare_name(word)] = named_value(client, word)
        else:  # a variable of the model, which a recorded call captured
            xs[word] = client.names(request.sig).tensor(word, "feed")
    return TapeProblem(client, record.entries, bare_name(y), named_value(client, y), xs), {}, list(xs)


def _check_dtypes(problem: Problem, named: Sequence[str], check: bool, hint: str | None) -> None:
    kinds = ("float",) if check else ("float", "complex")
    for name, refs in [(problem.name, [problem.y]), *((name, problem.xs[name]) for name in named)]:
        if refs and (dtype := problem.dtype(refs[0])).kind not in kinds:
            what = "--check takes real numbers" if dtype.kind == "complex" else "gradients need floating-point values"
            raise InputError(f"{name} is {dtype}, and {what}", hint)


class Derivative:
    """A derivative whose graph is built, and has yet to run. It goes forward if `dx` is not None."""

    def __init__(
        self,
        client: Client,
        problem: Problem,
        feeds: Feeds,
        xs: list[str],
        index: str,
        dy: Feed | None,
        dx: Directions | None,
        check: bool,
        timeout: float | None,
    ) -> None:
        self._client, self._problem, self._feeds, self._xs = client, problem, feeds, xs
        self._index, self._dy, self._dx, self._check, self._timeout = index, dy, dx, check, timeout
        self.names = xs if dx is None else [problem.name]

    def compute(self) -> GradDocument:
        self._client.start_clock(self._timeout)
        outputs, checks = self._backward() if self._dx is None else self._forward(self._dx)
        for note in self._problem.notes:
            self._client.note(note)
        if self._problem.changes_state:
            self._client.note(self._state_note())
        document = GradDocument(outputs=outputs)
        if checks:
            document["check"] = {"ok": all(each["ok"] for each in checks.values()), "results": checks}
        return document

    def _state_note(self) -> str:
        changes = f"computing {self._problem.name} changes the model's state"
        if self._check or self._dy or self._index or self._dx is not None:
            return f"{changes}, and it ran more than once: the result is for the state that an earlier run left"
        return f"{changes}, and does so here as it does in `run`"

    def _values(self, *, of_y: bool, of_xs: bool) -> tuple[Tensor | None, dict[str, Tensor]]:
        """The values of y and of the xs. They cost a run of the model, so each is fetched only if it is wanted."""
        problem, cancel = self._problem, self._client.cancel
        xs = self._xs if of_xs else []
        refs = [problem.xs[name][0] for name in xs] + [problem.y] * of_y
        values = problem.values(refs, self._feeds, cancel) if refs else []
        y = values.pop() if of_y else None
        if (
            self._check
            and y is not None
            and not compare(problem.values([problem.y], self._feeds, cancel)[0], y, 1e-5, 0).same
        ):
            message = f"{problem.name} differs from one run to the next, so finite differences say nothing"
            hint = "feed its random or changing tensors, or leave out --check"
            raise InputError(message, hint, code="FAILED_PRECONDITION")
        return y, dict(zip(xs, values, strict=True))

    def _moved(self, steps: Mapping[str, Tensor]) -> Tensor:
        return self._problem.moved(steps, self._feeds, self._client.cancel)

    def _backward(self) -> tuple[dict[str, Tensor], dict[str, Verdict]]:
        seeded = bool(self._dy or self._index)
        y, points = self._values(of_y=self._check or seeded, of_xs=self._check)
        dy = self._upstream(y) if y is not None and seeded else None
        if not seeded and self._problem.is_softmax:
            self._client.note(
                f"each row of {self._problem.name} sums to 1, so the gradient of its sum is 0, but for rounding:"
                " pick one class with an index, or weight the classes with --dy"
            )
        outputs, checks = self._problem.backward(dy, self._feeds, self._client.cancel), {}
        if y is not None and self._check:
            from tfsh._analysis.gradient_check import check_backward

            with self._client.progress("checking", len(self._xs)) as advance:
                for name in self._xs:
                    checks[name] = check_backward(self._moved, name, points[name], y, dy, outputs[name])
                    advance()
        return outputs, checks

    def _forward(self, given: Directions) -> tuple[dict[str, Tensor], dict[str, Verdict]]:
        name = self._problem.name
        y, points = self._values(of_y=self._check, of_xs=True)
        directions = _directions(given, points)
        product, checks = self._problem.forward(directions, self._feeds, self._client.cancel), {}
        if y is not None:
            from tfsh._analysis.gradient_check import check_forward

            checks[name] = check_forward(self._moved, points, y, directions, product)
        return {name: self._select(product)}, checks

    def _select(self, tensor: Tensor) -> Tensor:
        name = self._problem.name
        return parse_value(f"${{{name}}}{self._index}", Spec(), Scope(stored={name: tensor}), name)

    def _upstream(self, y: Tensor) -> Tensor:
        """The gradient that arrives at y. With an index, it is zero everywhere else."""
        from tfsh._tasks.compute.operands import positions_of

        read = self._dy or _ones
        if not self._index:
            return read(y.spec, "--dy")
        positions = self._select(positions_of(y))
        whole = np.zeros(y.array.size, y.array.dtype)
        whole[positions.array] = read(Spec(y.dtype, positions.shape), "--dy").array
        return Tensor(y.dtype, whole.reshape(y.shape))


def _ones(spec: Spec, name: str) -> Tensor:
    return parse_value("ones", spec, Scope(), name)


def _directions(given: Directions, xs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    feeds = {name: read for name, read in given if name}
    for name in feeds.keys() - xs.keys():
        raise unknown("x", name, xs, f"--dx takes one of: {listed(xs)}")
    unnamed, free = [read for name, read in given if not name], [name for name in xs if name not in feeds]
    if given and len(unnamed) != len(free):
        raise InputError(f"give --dx once for each of: {listed(xs)}", "in order, or as --dx X=VALUE")
    feeds.update(zip(free, unnamed, strict=False))
    return {name: feeds.get(name, _ones)(x.spec, f"--dx {name}") for name, x in xs.items()}
