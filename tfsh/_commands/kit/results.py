"""What happens to the tensors that a command returns: show, save, compare, and keep as $_."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Reply
from tfsh._commands.kit.settings import Settings
from tfsh._commands.kit.words import Values, binding, split_binding
from tfsh._errors import InputError, listed, unknown
from tfsh._graph.dtypes import Spec
from tfsh._values.tensor import Tensor
from tfsh._views.tensor.summary import Display, tensors_view
from tfsh._views.terminal.screen import Line, Screen


def display_of(context: Context, args: Args) -> Display:
    """From the DISPLAY options."""
    labels = None
    if args.labels:
        from tfsh._values.top import read_labels

        labels = read_labels(args.labels)
    top = args.top or (5 if labels else None)
    precision = args.precision or int(context.workspace.part(Settings)["precision"])
    return Display(args.all, top, labels, args.examples, precision=min(precision, 17))


class Results:
    """Made before the work, so that a mistake in the TENSORS options costs no result."""

    def __init__(self, context: Context, args: Args, names: Sequence[str]) -> None:
        self.context, self.args = context, args
        self.display = display_of(context, args)
        self.values = Values(context, args)
        self.expected = dict(map(binding, args.expect))
        if len(self.expected) < len(args.expect):
            raise InputError("--expect is given twice for one result")
        for name, text in self.expected.items():
            if name not in names:
                raise unknown("result", name, names, f"--expect takes one of: {listed(names)}")
            if text.startswith(("@", "$")):
                self._require_source(text, name)
        if args.raw and context.json:
            raise InputError("--raw and --json cannot be combined")
        if args.output:
            from tfsh._commands.kit.saving import check_target

            check_target(context, args.output, names, args.force)

    def _require_source(self, text: str, name: str) -> None:
        """Any other fault may only be for want of the result's dtype and shape."""
        try:
            self.values.parse(text, name=name)
        except InputError as error:
            if error.code in ("NOT_FOUND", "PERMISSION_DENIED"):
                raise

    def reply(
        self, tensors: Mapping[str, Tensor], data: Mapping[str, Any] | None = None, *, brief: bool = False
    ) -> Reply:
        """`data` is the JSON document, when it is not {"outputs": tensors}."""
        if tensors:
            self.context.recent.results = tensors = {name: tensor.detached() for name, tensor in tensors.items()}
        try:
            return self._reply(tensors, data, brief)
        except InputError as error:
            if tensors and not self.context.runner.one_shot:
                error.hint = "\n".join(filter(None, [error.hint, "the results are in $_"]))
            raise

    def _reply(self, tensors: Mapping[str, Tensor], data: Mapping[str, Any] | None, brief: bool) -> Reply:
        context, args = self.context, self.args
        document = dict({"outputs": tensors} if data is None else data)
        display = self.display._replace(brief=(brief or bool(args.output)) and not (args.all or self.display.top))
        failures = [line for name in self.expected if name in tensors and (line := self._mismatch(name, tensors[name]))]
        if self.expected:
            document["expect"] = {"ok": not failures, "failures": failures}
        if display.top and context.json:
            from tfsh._values.top import can_rank, top_k

            numeric = {name: each for name, each in tensors.items() if can_rank(each)}
            document["top"] = {name: top_k(each, display.top, display.labels) for name, each in numeric.items()}
        saved: list[str] = []
        if args.output:
            from tfsh._commands.kit.saving import save

            document["saved"] = saved = save(context, args.output, tensors, args.force)

        def view(screen: Screen) -> Iterator[Line]:
            yield from tensors_view(tensors, screen, display) if tensors else ()
            if saved:
                yield [(f"saved {listed(saved, 4)}", "quiet")]
            for line in failures:
                yield [("not as expected: ", "bad"), line]

        if args.raw:
            for line in failures:
                context.note(f"not as expected: {line}")
        return Reply(document, view, int(bool(failures)), self._raw(tensors) if args.raw else None)

    @staticmethod
    def _raw(tensors: Mapping[str, Tensor]) -> Callable[[], Iterator[bytes]]:
        from tfsh._values.document import raw_lines

        return lambda: (line for tensor in tensors.values() for line in raw_lines(tensor))

    def _mismatch(self, name: str, actual: Tensor) -> str | None:
        from tfsh._values.compare import compare

        try:
            expected = self.values.parse(self.expected[name], actual.spec, name)
        except InputError:  # another shape is a wrong answer, not a wrong command
            expected = self.values.parse(self.expected[name], Spec(actual.dtype), name)
        difference = compare(actual, expected, self.args.rtol, self.args.atol)
        if difference.same:
            return None
        if difference.reason or difference.index is None:
            return f"{name}: {difference.reason}"
        at = f"{name}{list(difference.index) if difference.index else ''}"
        worst = f"{at} is {actual.array[difference.index]!s}, not {expected.array[difference.index]!s}"
        return f"{worst} ({difference.count:,} of {actual.array.size:,} values differ)"


def named_values(context: Context, args: Args, words: Sequence[str]) -> dict[str, Tensor]:
    """Values to print or save, each under the name that suits it. A bare $_ is all of the last results."""
    values = Values(context, args)
    tensors: dict[str, Tensor] = {}
    for word in words:
        name, text = split_binding(word)
        if word == "$_" and context.recent.results:
            tensors.update(context.recent.results)
            continue
        label = name or (text[1:] if text[:1] in "$@" and text != "@-" else "value")
        label = name or (re.sub(r"^[^\[]*/", "", label) if text[:1] == "@" else label)
        label = re.sub(r"^\{([^{}]+)\}", r"\1", label)
        label = label if label not in tensors else f"{label}_{len(tensors)}"
        tensors[label] = values.parse(text, name=label)
    return tensors
