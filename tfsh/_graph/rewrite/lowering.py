"""If, Case and While as calls between Switch and Merge nodes, which is how TF1 wrote them and TensorFlow runs them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfsh._errors import InputError
from tfsh._graph import dtypes, flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, shape_proto
from tfsh._graph.builder import Builder, Input
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import Ref, source
from tfsh._graph.rewrite.flat import HELPER


class Lowered(NamedTuple):
    nodes: list[protos.NodeDef]
    calls: list[protos.NodeDef]  # those of the nodes that call the branches, or the condition and the body
    variables: list[protos.NodeDef]  # a loop's variables, under their names in its body
    results: list[tuple[Input, DType]]
    end: Ref  # it comes after all the side effects


def input_types(node: protos.NodeDef) -> list[DType]:
    """Of an If, a Case or a While."""
    if node.op in flow.WHILES:
        return _listed(node, "T")
    chooser = dtypes.from_enum(attr(node, "Tcond").type) if node.op.endswith("If") else dtypes.INT32
    return [chooser, *_listed(node, "Tin")]


def _listed(node: protos.NodeDef, key: str) -> list[DType]:
    return [dtypes.from_enum(each) for each in attr(node, key).list.type]


class Lowering:
    """`node` with the inputs `data`, to start after `after`. Its parts are called at `paths`."""

    def __init__(self, node: protos.NodeDef, data: Sequence[str], after: Sequence[str], paths: dict[str, str]) -> None:
        self._node, self._data, self._after, self._paths = node, data, after, paths
        self._types = input_types(node)
        if len(data) != len(self._types):
            raise InputError(f"{node.name} has {len(data)} inputs, but its attributes describe {len(self._types)}")
        self._helpers = Builder(node.name + HELPER)
        self._calls = Builder()
        self._variables = Builder()

    def _call(self, label: str, inputs: Sequence[Input], pivot: Ref, types: tuple[list[DType], list[DType]]) -> str:
        node, function, path = self._node, flow.parts(self._node)[label], self._paths[label]
        if node.op in flow.WHILES and not attr(node, "_lower_using_switch_merge").b:
            # The While kernel calls its functions directly, which runs the stateful ops that they do not list.
            self._calls.node(function.name, *inputs, name=path, after=[pivot], attrs=function.attr)
        else:
            attrs = {"f": function, "Tin": types[0], "Tout": types[1]}
            self._calls.node("StatefulPartitionedCall", *inputs, name=path, after=[pivot], attrs=attrs)
        return path

    def _finish(self, results: list[tuple[Input, DType]], end: Ref) -> Lowered:
        return Lowered([*self._helpers.new, *self._calls.new], self._calls.new, self._variables.new, results, end)

    def branches(self) -> Lowered:
        b, labels = self._helpers, flow.parts(self._node)
        (chooser, *ins), outs = self._types, _listed(self._node, "Tout")
        choice = b.identity(self._data[0], chooser, name="choice", after=self._after)
        paths, ends = [], []
        for label, taken in zip(labels, self._tests(choice, chooser, labels), strict=True):
            given: list[Input] = [taken, *self._data[1:]]
            switched = []
            for at, (value, dtype) in enumerate(zip(given, [dtypes.BOOL, *ins], strict=True)):
                switch = b.node("Switch", value, taken, name=f"{label}_in{at}", T=dtype)
                # The optimiser turns x + x into 2 * x. If x is a Switch's own output, the 2 waits for its other one.
                switched.append(
                    b.identity(Ref(switch.node, 1), dtype, name=f"arg{at}_{label}" if at else f"{label}_pivot")
                )
            pivot = switched[0]
            paths.append(self._call(label, switched[1:], pivot, (ins, outs)))
            ends.append(b.identity(pivot, dtypes.BOOL, name=f"{label}_end", after=paths[-1:]))
        results: list[tuple[Input, DType]] = []
        for at, dtype in enumerate(outs):
            merge = b.node("Merge", *(Ref(path, at) for path in paths), name=f"merge{at}", T=dtype, N=len(paths))
            results.append((merge, dtype))
        return self._finish(results, b.node("Merge", *ends, name="end", T=dtypes.BOOL, N=len(ends)))

    def _tests(self, choice: Ref, dtype: DType, labels: Collection[str]) -> list[Ref]:
        """For each branch, a scalar that says whether it is taken."""
        b = self._helpers
        if "then" in labels:
            truth = b.node("ToBool", choice, name="truth", T=dtype)
            return [truth, b.node("LogicalNot", truth, name="untruth")]

        def test(op: str, number: int) -> Ref:
            constant = b.constant(number, name=f"{op}{number}_of", after=[choice])
            return b.node(op, choice, constant, name=f"{op}{number}", T=dtype)

        last = len(labels) - 1  # it also takes every index that is out of range
        beyond = b.node("LogicalOr", test("Less", 0), test("GreaterEqual", last), name="beyond")
        return [*(test("Equal", at) for at in range(last)), beyond]

    def loop(self, functions: fn.Functions) -> Lowered:
        """A flag of our own goes round with the loop's variables. Each part starts when it arrives."""
        b, types = self._helpers, self._types
        cond, body = (functions[each.name] for each in flow.parts(self._node).values())
        fixed = _unchanged(body, len(types))
        flag = self._enter("pivot", b.constant(True, dtypes.BOOL, name="start", after=self._after), dtypes.BOOL)
        values = []
        for at, (value, dtype) in enumerate(zip(self._data, types, strict=True)):
            values.append(self._enter(str(at), value, dtype, fixed=at in fixed))
        self._declare_shapes(values, fixed)

        answers = [arg.type for arg in cond.signature.output_arg]
        answer = dtypes.from_enum(answers[0]) if answers and answers[0] else dtypes.BOOL
        verdict = Ref(self._call("cond", values, flag, (types, [answer])))
        goes_on = b.node("LoopCond", b.node("ToBool", verdict, name="truth", T=answer), name="goes_on")

        flag_inside, end = self._switch("pivot", flag, goes_on, dtypes.BOOL)
        pivot = b.identity(flag_inside, dtypes.BOOL, name="body_pivot")
        results: list[tuple[Input, DType]] = list(zip(self._data, types, strict=True))
        arguments = [arg.name for arg in body.signature.input_arg]
        for at, dtype in enumerate(types):
            if at not in fixed:
                values[at], last = self._switch(str(at), values[at], goes_on, dtype)
                results[at] = last, dtype
                if len(arguments) == len(types):  # so that a loop variable can be fetched by its name in the body
                    values[at] = self._variables.identity(
                        values[at], dtype, name=f"{self._paths['body']}/{arguments[at]}"
                    )
        path = self._call("body", values, pivot, (types, types))

        for at, dtype in enumerate(types):
            if at not in fixed:
                b.node("NextIteration", Ref(path, at), name=f"next{at}", T=dtype)
        # An effect may hang on the Identity that hands back an unchanged value.
        waits = [path, *(f"{path}{HELPER}out{at}" for at, is_indirect in fixed.items() if is_indirect)]
        b.node("NextIteration", pivot, name="nextpivot", after=waits, T=dtypes.BOOL)
        return self._finish(results, end)

    def _enter(self, label: str, value: Input, dtype: DType, *, fixed: bool = False) -> Ref:
        """The value in each iteration."""
        b, node = self._helpers, self._node
        frame = {"frame_name": flow.frame_name(node.name), "is_constant": fixed}
        width = attr(node, "parallel_iterations").i or 10
        name = f"fixed{label}" if fixed else f"enter{label}"
        enter = b.node("Enter", value, name=name, after=self._after, attrs=frame, T=dtype, parallel_iterations=width)
        return enter if fixed else b.node("Merge", enter, f"{b.scope}next{label}", name=f"carry{label}", T=dtype, N=2)

    def _switch(self, label: str, value: Ref, goes_on: Ref, dtype: DType) -> tuple[Ref, Ref]:
        """The value for the body, and the value after the loop."""
        switch = self._helpers.node("Switch", value, goes_on, name=f"switch{label}", T=dtype)
        return Ref(switch.node, 1), self._helpers.node("Exit", switch, name=f"exit{label}", T=dtype)

    def _declare_shapes(self, values: Sequence[Ref], fixed: Collection[int]) -> None:
        """The library infers nothing across a back edge, so it is told the shapes that the loop keeps."""
        shapes = attr(self._node, "output_shapes").list.shape
        for at, (value, shape) in enumerate(zip(values, shapes, strict=False)):
            if at not in fixed and self._types[at].kind != "opaque":
                self._helpers.nodes[value.node].attr["_output_shapes"].list.shape.extend([shape, shape_proto(())])


def _unchanged(body: protos.FunctionDef, count: int) -> dict[int, bool]:
    """The loop variables that the body hands back as they came, and whether it does so through an Identity."""
    signature = body.signature
    if not len(signature.input_arg) == len(signature.output_arg) == count:
        return {}
    passes = {node.name: source(node.input[0]) for node in body.node_def if node.op == "Identity" and node.input}
    found = {}
    for at, (argument, result) in enumerate(zip(signature.input_arg, signature.output_arg, strict=True)):
        name, seen = source(body.ret.get(result.name, "")), set()
        while name in passes and name not in seen:
            seen.add(name)
            name = passes[name]
        if name == argument.name:
            found[at] = bool(seen)
    return found
