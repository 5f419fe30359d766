"""grad: derivatives of a tensor of the graph, or of a result on the tape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.handles import named_value
from tfsh._commands.kit.options import SIG, TENSORS, TIMEOUT, VALUES
from tfsh._commands.kit.results import Results
from tfsh._commands.kit.words import Values, run_request, sort_steps, split_binding
from tfsh._errors import InputError, listed, unknown
from tfsh._graph.dtypes import INT64, Spec
from tfsh._graph.graph import Ref
from tfsh._model.names import is_glob
from tfsh._runtime.gradients.library import Building
from tfsh._runtime.gradients.problem import Feeds, GraphProblem, Problem
from tfsh._tasks.request import prepare
from tfsh._values.compare import compare
from tfsh._values.parse import parse_value
from tfsh._values.tensor import Tensor
from tfsh._views.compute import check_view
from tfsh._views.terminal.screen import Line, Screen


def _grad(context: Context, args: Args) -> Reply:
    if args.dy if args.forward else args.dx:
        raise InputError("--forward takes --dx, not --dy" if args.forward else "--dx goes with --forward")
    if not args.wrt:
        raise InputError("--wrt needs a name")
    parts = re.fullmatch(r"(.*?)((?:\[[-\d\s,:.]*\])*)", args.y, re.DOTALL)
    assert parts
    y, index = parts.groups()
    if y[:1] != "$":
        return _solve(context, args, *_in_graph(context, args, y), index)
    from tfsh._runtime.eager.tape import Tape
    from tfsh._runtime.gradients.on_tape import TapeProblem

    if args.steps:
        raise InputError(f"{y} is on the tape, which takes no feeds", "its inputs are the values that were recorded")
    if not context.workspace.part(Tape).entries:
        raise InputError("the tape is empty", "run `tape start`, and then the ops", code="FAILED_PRECONDITION")
    xs: dict[str, Tensor | Ref] = {}
    for word in args.wrt:
        tracked = word[:1] == "$"
        xs[word.strip("${}")] = named_value(context, word) if tracked else context.names(args.sig).tensor(word, "feed")
    problem = TapeProblem(context.workspace, y.strip("${}"), named_value(context, y), xs)
    try:
        return _solve(context, args, problem, {}, list(xs), index)
    finally:
        problem.close()


def _in_graph(context: Context, args: Args, y: str) -> tuple[Problem, Feeds, list[str]]:
    """The problem, its feeds, and the xs that were named rather than matched by a glob."""
    steps = sort_steps(args.steps)
    if stray := [*steps.fetches, *steps.targets]:
        raise InputError(f"grad takes one tensor, and {stray[0]!r} is a second", "list the xs with commas: --wrt a,b")
    if stray := [word for word in args.wrt if word[:1] == "$"]:
        raise InputError(f"{stray[0]} is a stored value, but {y} is in the graph", f"feed it: --wrt X X={stray[0]}")
    names = context.names(args.sig, running=True).reaching([y, *args.wrt])
    names.tensor(y)
    xs = list(dict.fromkeys(name for word in args.wrt for name in names.expand(word)))
    for name in xs:
        names.tensor(name, "feed")
    request = prepare(context, run_request(context, args)._replace(fetches=[y, *steps.fetches]))
    session, building = request.plan.session, context.workspace.part(Building)
    fed = {name: tensor.dtype for name, tensor in request.feeds.items()}
    key = (GraphProblem, request.names, y, tuple(xs), *fed)
    problem = session.once(key, lambda: GraphProblem(building, session, request.names, y, xs, fed))
    feeds = {problem.fed[name]: tensor for name, tensor in request.feeds.items()}
    return problem, feeds, [word for word in args.wrt if not is_glob(word)]


def _solve(context: Context, args: Args, problem: Problem, feeds: Feeds, named: list[str], index: str) -> Reply:
    for name, refs in [(problem.name, [problem.y]), *((name, problem.xs[name]) for name in named)]:
        kinds = ("float",) if args.check else ("float", "complex")
        if refs and (dtype := problem.dtype(refs[0])).kind not in kinds:
            what = "--check takes real numbers" if dtype.kind == "complex" else "gradients need floating-point values"
            raise InputError(f"{name} is {dtype}, and {what}", "write 1.0, not 1" if args.y[:1] == "$" else None)
    with context.progress("differentiating"):
        xs = problem.connected(bool(args.dy or index) and not args.forward)
    if (apart := [name for name in named if name not in xs]) or not xs:
        raise problem.unconnected(apart or args.wrt)
    results = Results(context, args, [problem.name] if args.forward else xs)
    cancel, values = context.start_clock(args.timeout), Values(context, args)

    def moved(steps: Mapping[str, Tensor]) -> Tensor:
        return problem.moved(steps, feeds, cancel)

    wanted = [problem.y] if args.check or args.dy or index else []
    wanted += [problem.xs[name][0] for name in xs] if args.check or args.forward else []
    known = dict(zip(wanted, problem.values(wanted, feeds, cancel) if wanted else [], strict=True))
    points = {name: known[problem.xs[name][0]] for name in xs if problem.xs[name][0] in known}
    checks = {}
    if args.check and not compare(problem.values([problem.y], feeds, cancel)[0], known[problem.y], 1e-5, 0).same:
        message = f"{problem.name} differs from one run to the next, so finite differences say nothing"
        raise InputError(
            message, "feed its random or changing tensors, or leave out --check", code="FAILED_PRECONDITION"
        )
    if args.forward:
        from tfsh._analysis.gradient_check import check_forward

        dxs = _directions(args.dx, points, values)
        product = problem.forward(dxs, feeds, cancel)
        checks = {problem.name: check_forward(moved, points, known[problem.y], dxs, product)} if args.check else {}
        outputs = {problem.name: _select(product, index, values, problem.name)}
    else:
        from tfsh._analysis.gradient_check import check_backward

        dy = _upstream(args.dy, known[problem.y], index, values, problem.name) if args.dy or index else None
        outputs = problem.backward(dy, feeds, cancel)
        with context.progress("checking", len(xs)) as advance:
            for name in xs if args.check else ():
                checks[name] = check_backward(moved, name, points[name], known[problem.y], dy, outputs[name])
                advance()
    for note in problem.b.notes:
        context.note(note)
    return _with_checks(results.reply(outputs, brief=len(outputs) > max(len(named), 1)), checks)


def _select(tensor: Tensor, index: str, values: Values, name: str) -> Tensor:
    return parse_value(f"${{{name}}}{index}", Spec(), values.scope._replace(stored={name: tensor}), name)


def _filling(text: str, spec: Spec, values: Values, name: str) -> Tensor:
    """A value of that shape, which a single number fills."""
    return values.parse(f"full({text})" if re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text) else text, spec, name)


def _upstream(text: str | None, y: Tensor, index: str, values: Values, name: str) -> Tensor:
    """With an index, it is zero everywhere else."""
    if not index:
        return _filling(text or "ones", y.spec, values, "--dy")
    positions = _select(Tensor(INT64, np.arange(y.array.size, dtype=np.int64).reshape(y.shape)), index, values, name)
    whole = np.zeros(y.array.size, y.array.dtype)
    whole[positions.array] = _filling(text or "ones", Spec(y.dtype, positions.shape), values, "--dy").array
    return Tensor(y.dtype, whole.reshape(y.shape))


def _directions(words: list[str], xs: Mapping[str, Tensor], values: Values) -> dict[str, Tensor]:
    given = [split_binding(re.sub(r"^\$(?=\w+=)", "", word)) for word in words]
    texts = {name: text for name, text in given if name}
    for name in texts.keys() - xs.keys():
        raise unknown("x", name, xs, f"--dx takes one of: {listed(xs)}")
    rest, free = [text for name, text in given if not name], [name for name in xs if name not in texts]
    if given and len(rest) != len(free):
        raise InputError(f"give --dx once for each of: {listed(xs)}", "in order, or as --dx X=VALUE")
    texts.update(zip(free, rest or ["ones"] * len(free), strict=True))
    return {name: _filling(texts[name], x.spec, values, f"--dx {name}") for name, x in xs.items()}


def _with_checks(reply: Reply, checks: Mapping[str, Any]) -> Reply:
    if not checks:
        return reply
    passed = all(each["ok"] for each in checks.values())

    def view(screen: Screen) -> Iterator[Line]:
        yield from reply.view(screen._replace(height=max(screen.height - len(checks), 12)))
        yield from check_view(checks)

    data = {**reply.data, "check": {"ok": passed, "results": checks}}
    return reply._replace(data=data, view=view, status=reply.status or int(not passed))


COMMAND = Command(
    "grad",
    "Compute",
    "Differentiate a tensor of the model, or a result on the tape",
    _grad,
    [
        Argument("Y", "tensor", "what to differentiate: a tensor or $NAME, or a part of one such as scores[0,2]"),
        Argument("NAME=VALUE", "step", "a feed, or @FILE of feeds", "*", key="steps"),
    ],
    [
        Option(
            "--wrt", "tensors", "with respect to: inputs, inner tensors, variables or $NAMEs", "X[,X...]", required=True
        ),
        Option("--dy", "value", "the upstream gradient; default: ones, for the gradient of Y's sum", "VALUE"),
        Option("--forward", "switch", "give the Jacobian-vector product: how Y changes along --dx"),
        Option("--dx", "binding", "the direction for each X; default: ones", "[X=]VALUE", repeat=True),
        Option("--check", "switch", "compare with finite differences, and exit 1 if they disagree"),
        SIG,
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    [
        "grad scores[0,0] --wrt image image=@circle.png --scale 0,1",
        "grad scores[0,1] --wrt 'conv*/kernel' image=rand",
        "grad scores --wrt image --forward --dx randn image=rand --check",
        "let x=3.0; tape start; op Square $x; grad $_ --wrt $x",
    ],
    "Results are keyed by X, and with --forward by Y. A glob in --wrt takes every match that Y depends on.",
)
