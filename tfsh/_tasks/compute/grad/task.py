"""The task behind `grad`: derivatives of a tensor of the graph, or of a result on the tape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from tfsh._errors import InputError, listed, unknown_name_error
from tfsh._feeds.parse import parse_value
from tfsh._formats.scope import ValueScope
from tfsh._graph.catalog import variable_spec
from tfsh._graph.dtypes import Shape, TensorSpec
from tfsh._graph.effects import RANDOM
from tfsh._graph.graph import VARIABLES, TensorRef
from tfsh._model.names import Role, is_glob
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.session.plain_run import calls_compiled_function, is_repeatable
from tfsh._tasks.compute.grad.in_graph import GraphProblem
from tfsh._tasks.compute.grad.library import GradientLibrary
from tfsh._tasks.compute.grad.problem import BlockedGradient, Feeds, GradientProblem
from tfsh._tasks.elements import with_elements_fed
from tfsh._tasks.isolation import isolated
from tfsh._tasks.request import Feed, PreparedRun, RunRequest, prepare, resolve_request, unchecked_feed
from tfsh._tasks.state_use import state_use
from tfsh._values.compare import compare
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    from tfsh._tasks.compute.grad.finite_differences import GradientCheck

Directions = Sequence[tuple[str | None, Feed]]  # the values of --dx, each with the name of its x or None


class GradientChecks(TypedDict):
    """The results of --check, by the name of each output."""

    ok: bool
    results: dict[str, GradientCheck]


class _GradOutputs(TypedDict):
    """The keys that a GradDocument always has."""

    outputs: dict[str, Tensor]  # by the name of each x; in forward mode, by the name of y


class GradDocument(_GradOutputs, total=False):
    """The derivatives, and the results of --check if it was given."""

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
    consume: bool = False,
) -> GradDocument:
    """Compute the gradient of the sum of `y`, weighted by `dy`. With `forward`, compute y's derivative along `dx`.

    `y` may end in an index. If it is a $NAME, it and `wrt` are values on the tape. The session's state does not change,
    except that `consume` allows taking elements from its queues and iterators.
    """
    request = request or RunRequest()
    with derivative(client, y, wrt, request, dy=dy, forward=forward, dx=dx, check=check, consume=consume) as built:
        return built.compute()


class DerivativeOptions(NamedTuple):
    """The options that say which derivative to compute. Forward mode is used if `dx` is not None."""

    y_index: str  # the index into y, as in '[0,1]', or '' for all of it
    dy: Feed | None
    dx: Directions | None
    check: bool
    timeout: float | None

    @property
    def is_weighted(self) -> bool:
        """Return whether y has an upstream gradient other than all ones."""
        return self.dx is None and bool(self.dy or self.y_index)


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
    consume: bool = False,
) -> Iterator[PreparedDerivative]:
    """Build the derivative that `grad` computes, for a caller that needs the names of its results before it runs."""
    if forward and dy:
        raise InputError("--forward takes --dx, not --dy")
    if dx and not forward:
        raise InputError("--dx goes with --forward")
    if not wrt:
        raise InputError("--wrt needs a name")
    y, index = _split_index(y)
    options = DerivativeOptions(index, dy, dx if forward else None, check, request.timeout)
    if y.startswith("$"):
        context = _on_tape(client, y, wrt, request, options)
    else:
        context = _in_graph(client, y, wrt, request, options, consume)
    with context as built:
        yield built


def _split_index(word: str) -> tuple[str, str]:
    """Split a trailing index from a name: 'scores[0,1]' becomes ('scores', '[0,1]')."""
    parts = re.fullmatch(r"(.*?)((?:\[[-\d\s,:.]*\])*)", word, re.DOTALL)
    assert parts
    return parts[1], parts[2]


@contextmanager
def _in_graph(
    client: Client, y: str, wrt: Sequence[str], request: RunRequest, options: DerivativeOptions, consume: bool
) -> Iterator[PreparedDerivative]:
    """Build the derivative of a tensor of the model, for the session's current state.

    An index, --dy and --dx need shapes before the run. If running the model changes it, the shapes are inferred. Where
    they cannot be, they are measured on one copy of the session, and the derivative is computed on another.
    """
    xs = _expand_xs(client, y, wrt, request)
    request = request._replace(fetches=[y])
    if consume:
        resolve_request(client, request).run.refuse_missing()  # before an element is taken
        request = with_elements_fed(client, request)
    with isolated(client, request) as isolated_client:
        prepared = prepare(isolated_client, request)
        built = _graph_derivative(isolated_client, prepared, y, xs, wrt, options)
        use = state_use(prepared.plan.resolved)
        if use.changes_state or any(map(RANDOM.match, prepared.plan.ops)):
            built.shapes = _inferred_shapes(isolated_client, prepared, built.needs_shapes)
        if not (use.changes_state and built.missing_shapes):
            yield built
            return
        built.measure_shapes()
    request = request._replace(
        feeds={name: unchecked_feed(tensor) for name, tensor in prepared.feeds.items()}, files=()
    )
    with isolated(client, request) as isolated_client:
        rebuilt = _graph_derivative(isolated_client, prepare(isolated_client, request), y, xs, wrt, options)
        rebuilt.shapes = built.shapes
        yield rebuilt


def _expand_xs(client: Client, y: str, wrt: Sequence[str], request: RunRequest) -> list[str]:
    """Expand the globs in `wrt`, and check all names, without waiting for the library to load."""
    if extra := [*request.fetches, *request.targets]:
        raise InputError(f"grad takes one tensor, but {extra[0]!r} was given too", "list the xs with commas: --wrt a,b")
    if extra := [word for word in wrt if word[:1] == "$"]:
        raise InputError(f"{extra[0]} is a stored value, but {y} is in the graph", f"feed it: --wrt X X={extra[0]}")
    names = client.names(request.sig, running=True).inline_for([y, *wrt])
    if not names.has_outputs(names.tensor(y).node):
        raise InputError(f"{y} is an op with no outputs, so it has no gradient", "name a tensor, such as the loss")
    xs = list(dict.fromkeys(name for word in wrt for name in names.expand(word)))
    for name in xs:
        names.tensor(name, "feed")
    return xs


def _graph_derivative(
    client: Client, prepared: PreparedRun, y: str, xs: Sequence[str], wrt: Sequence[str], options: DerivativeOptions
) -> PreparedDerivative:
    """Build the derivative. A glob's matches are left out, with a note, if an op without a gradient is in the way."""
    while True:
        try:
            return _derivative_for(client, prepared, y, xs, wrt, options)
        except BlockedGradient as error:
            remaining = [name for name in xs if name not in error.xs]
            if not (error.xs and remaining) or any(name in wrt for name in error.xs):
                raise
            note(f"left out {listed(error.xs, 4)}: {error.message}")
            xs = remaining


def _derivative_for(
    client: Client, prepared: PreparedRun, y: str, xs: Sequence[str], wrt: Sequence[str], options: DerivativeOptions
) -> PreparedDerivative:
    session, library = prepared.plan.session, client.workspace.extension(GradientLibrary)
    fed = {name: tensor.dtype for name, tensor in prepared.feeds.items()}
    key = (GraphProblem, prepared.names, y, tuple(xs), *fed)
    problem = session.once(key, lambda: GraphProblem(library, session, prepared.names, y, xs, fed))
    feeds = {problem.fed[name]: tensor for name, tensor in prepared.feeds.items()}
    named = [word for word in wrt if not is_glob(word)]
    _check_dtypes(problem, named, options.check, None)
    if calls_compiled_function(prepared.plan) and is_repeatable(prepared.plan):
        problem.require_compiled_result(prepared.plan, prepared.feeds, client.start_clock(options.timeout))
        client.start_clock(None)
    return PreparedDerivative(client, problem, feeds, _connected(client, problem, named, wrt, options), options)


def _inferred_shapes(client: Client, prepared: PreparedRun, wanted: Mapping[str, Role]) -> dict[str, Shape]:
    """Infer the shapes of the `wanted` tensors and variables that the feeds determine, without running anything."""
    if not wanted:
        return {}
    from tfsh._tasks.look.shapes import RunShapes

    endpoints = prepared.plan.resolved.endpoints
    names = endpoints.names.inline_for(wanted)
    refs = {name: names.tensor(name, role) for name, role in wanted.items()}
    shapes = RunShapes(client, endpoints._replace(names=names, fetches=refs), prepared.feeds, strict=False)
    flat = shapes.names.flat
    inferred = {}
    for name, ref in shapes.endpoints.fetches.items():
        node = flat.nodes[flat.origin(ref).node]
        spec = variable_spec(node) if node.op in VARIABLES else shapes.spec(ref)
        is_handle = spec.dtype is not None and spec.dtype.kind == "opaque"
        if spec.shape is not None and None not in spec.shape and not is_handle:
            inferred[name] = spec.shape
    return inferred


@contextmanager
def _on_tape(
    client: Client, y: str, wrt: Sequence[str], request: RunRequest, options: DerivativeOptions
) -> Iterator[PreparedDerivative]:
    """Build the derivative of a result on the tape."""
    from tfsh._tasks.compute.grad.on_tape import TapeProblem
    from tfsh._tasks.compute.stored import bare_name, require_stored
    from tfsh._tasks.compute.tape import require_recording

    if request.fetches or request.feeds or request.files or request.targets:
        raise InputError(f"{y} is on the tape, which takes no feeds", "its inputs are the values that were recorded")
    record = require_recording(client)
    xs: dict[str, Tensor | TensorRef] = {}
    for word in wrt:
        if word[:1] == "$":
            xs[bare_name(word)] = require_stored(client, word)
        else:  # a variable of the model, which a recorded call captured
            xs[word] = client.names(request.sig).tensor(word, "feed")
    with closing(TapeProblem(client, record.entries, bare_name(y), require_stored(client, y), xs)) as problem:
        _check_dtypes(problem, list(xs), options.check, "write 1.0, not 1")
        yield PreparedDerivative(client, problem, {}, _connected(client, problem, list(xs), wrt, options), options)


def _connected(
    client: Client, problem: GradientProblem, named: Sequence[str], wrt: Sequence[str], options: DerivativeOptions
) -> list[str]:
    """Return the xs that y depends on. It must depend on each one that was `named`, as opposed to matched by a glob."""
    with client.progress("differentiating"):
        xs = problem.connected(seeded=options.is_weighted)
    unconnected = [name for name in named if name not in xs]
    if unconnected or not xs:
        raise problem.unconnected_error(unconnected or wrt)
    return xs


def _check_dtypes(problem: GradientProblem, named: Sequence[str], check: bool, hint: str | None) -> None:
    kinds = ("float",) if check else ("float", "complex")
    for name, refs in [(problem.name, [problem.y]), *((name, problem.xs[name]) for name in named)]:
        if refs and (dtype := problem.dtype(refs[0])).kind not in kinds:
            what = "--check takes real numbers" if dtype.kind == "complex" else "gradients need floating-point values"
            raise InputError(f"{name} is {dtype}, and {what}", hint)


class PreparedDerivative:
    """A derivative whose graph is built, but has not run. Once its `shapes` are known, it takes one run."""

    def __init__(
        self, client: Client, problem: GradientProblem, feeds: Feeds, xs: list[str], options: DerivativeOptions
    ) -> None:
        self._client = client
        self._problem = problem
        self._feeds = feeds
        self._xs = xs
        self._options = options
        self.names = xs if options.dx is None else [problem.name]
        self.shapes: dict[str, Shape] = {}

    @property
    def needs_shapes(self) -> dict[str, Role]:
        """Return the names whose shapes are needed before the run: the xs for --dx, or y for an index or --dy."""
        if self._options.dx is not None:
            return dict.fromkeys(self._xs, "feed")
        return {self._problem.name: "fetch"} if self._options.is_weighted else {}

    @property
    def missing_shapes(self) -> list[str]:
        """Return the names in `needs_shapes` whose shapes are not yet known."""
        return [name for name in self.needs_shapes if name not in self.shapes]

    def measure_shapes(self) -> None:
        """Run the model for the shapes that are not yet known."""
        if lacking := self.missing_shapes:
            cancel = self._client.start_clock(self._options.timeout)
            values = self._problem.values([self._ref_of(name) for name in lacking], self._feeds, cancel)
            self.shapes.update((name, value.shape) for name, value in zip(lacking, values, strict=True))
            self._client.start_clock(None)

    def _ref_of(self, name: str) -> TensorRef:
        """Return the tensor that a name in `needs_shapes` stands for."""
        return self._problem.y if self._options.dx is None else self._problem.xs[name][0]

    def _spec(self, name: str) -> TensorSpec:
        return TensorSpec(self._problem.dtype(self._ref_of(name)), self.shapes[name])

    def compute(self) -> GradDocument:
        """Run the derivative, and check it by finite differences if that was asked for."""
        self.measure_shapes()
        self._client.start_clock(self._options.timeout)
        outputs, checks = self._backward() if self._options.dx is None else self._forward(self._options.dx)
        note(*self._problem.notes)
        document = GradDocument(outputs=outputs)
        if checks:
            document["check"] = {"ok": all(each["ok"] for each in checks.values()), "results": checks}
        return document

    def _values_to_check(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute y and the xs, around which finite differences are taken. Refuse a y that is not repeatable."""
        problem, cancel = self._problem, self._client.cancel
        *points, y = problem.values([*(problem.xs[name][0] for name in self._xs), problem.y], self._feeds, cancel)
        if not compare(problem.values([problem.y], self._feeds, cancel)[0], y, 1e-5, 0).same:
            message = f"{problem.name} differs from one run to the next, so finite differences cannot check it"
            hint = "feed its random or changing tensors, or leave out --check"
            raise InputError(message, hint, code="FAILED_PRECONDITION")
        return y, dict(zip(self._xs, points, strict=True))

    def _perturbed(self, offsets: Mapping[str, Tensor]) -> Tensor:
        return self._problem.perturbed(offsets, self._feeds, self._client.cancel)

    def _backward(self) -> tuple[dict[str, Tensor], dict[str, GradientCheck]]:
        dy = self._upstream(self._spec(self._problem.name)) if self._options.is_weighted else None
        if dy is None and self._problem.is_softmax:
            note(
                f"each row of {self._problem.name} sums to 1, so the gradient of its sum is 0, apart from rounding:"
                " pick one class with an index, or weight the classes with --dy"
            )
        outputs, checks = self._problem.backward(dy, self._feeds, self._client.cancel), {}
        if self._options.check:
            from tfsh._tasks.compute.grad.finite_differences import check_backward

            y, points = self._values_to_check()
            with self._client.progress("checking", len(self._xs)) as advance:
                for name in self._xs:
                    checks[name] = check_backward(self._perturbed, name, points[name], y, dy, outputs[name])
                    advance()
        return outputs, checks

    def _forward(self, given: Directions) -> tuple[dict[str, Tensor], dict[str, GradientCheck]]:
        name = self._problem.name
        directions = _directions(given, {x: self._spec(x) for x in self._xs})
        product, checks = self._problem.forward(directions, self._feeds, self._client.cancel), {}
        if self._options.check:
            from tfsh._tasks.compute.grad.finite_differences import check_forward

            y, points = self._values_to_check()
            checks[name] = check_forward(self._perturbed, points, y, directions, product)
        return {name: self._select(product)}, checks

    def _select(self, tensor: Tensor) -> Tensor:
        """Apply the index that followed y's name to a tensor of y's shape."""
        name = self._problem.name
        return parse_value(f"${{{name}}}{self._options.y_index}", TensorSpec(), ValueScope(stored={name: tensor}), name)

    def _upstream(self, y: TensorSpec) -> Tensor:
        """Build y's upstream gradient. With an index, it is zero outside the selected elements."""
        from tfsh._tasks.compute.operands import flat_indices

        read = self._options.dy or _ones
        if not self._options.y_index:
            return read(y, "--dy")
        zeros = parse_value("zeros", y, ValueScope(), self._problem.name)
        positions = self._select(flat_indices(zeros))
        flat = np.zeros(zeros.array.size, zeros.array.dtype)
        flat[positions.array] = read(TensorSpec(y.dtype, positions.shape), "--dy").array
        return Tensor(zeros.dtype, flat.reshape(zeros.shape))


def _ones(spec: TensorSpec, name: str) -> Tensor:
    return parse_value("ones", spec, ValueScope(), name)


def _directions(given: Directions, xs: Mapping[str, TensorSpec]) -> dict[str, Tensor]:
    """Match the values of --dx to the xs, by name and then by position. With no --dx, each direction is all ones."""
    feeds = {name: read for name, read in given if name}
    for name in feeds.keys() - xs.keys():
        raise unknown_name_error("x", name, xs, f"--dx takes one of: {listed(xs)}")
    unnamed = [read for name, read in given if not name]
    remaining_xs = [name for name in xs if name not in feeds]
    if given and len(unnamed) != len(remaining_xs):
        raise InputError(f"give --dx once for each of: {listed(xs)}", "in order, or as --dx X=VALUE")
    feeds.update(zip(remaining_xs, unnamed, strict=False))
    return {name: feeds.get(name, _ones)(spec, f"--dx {name}") for name, spec in xs.items()}
