"""Copies, in the eager context, of what a function captured from the session's graph. The two share no state."""

from __future__ import annotations

from collections.abc import Sequence

from tfsh._cancel import Cancel
from tfsh._errors import InputError
from tfsh._graph import dtypes
from tfsh._graph.attrs import attr
from tfsh._graph.builder import Builder
from tfsh._graph.graph import Ref
from tfsh._runtime.eager.context import Eager
from tfsh._runtime.eager.handles import Held
from tfsh._runtime.eager.tape import new_variable, read_variable
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._runtime.session.variables import session_variables
from tfsh._values.tensor import Tensor

_TABLES = ("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")


class Mirror:
    def __init__(self, session: Session, eager: Eager, refs: Sequence[Ref], cancel: Cancel) -> None:
        self.session, self.eager, self.cancel = session, eager, cancel
        self.copies: dict[Ref, Tensor] = {}
        self._ops = ops = {ref: session.model.graph.nodes[ref.node].op for ref in refs}
        values = session_variables(session).read([ref.node for ref, op in ops.items() if op == "VarHandleOp"])
        for (ref, op), spec in zip(ops.items(), session.specs(list(ops)), strict=True):
            if op == "VarHandleOp":
                self.copies[ref] = new_variable(eager, values[ref.node], cancel)
            elif op in _TABLES:
                self.copies[ref] = self._table(ref)
            elif spec.dtype and spec.dtype.kind == "opaque":
                message = f"the function captures {ref.node}, a {op} that only the graph's session has"
                raise InputError(message, "call it without --eager, and with the tape stopped", code="UNIMPLEMENTED")
            else:
                self.copies[ref] = self._plain(ref)

    def _plain(self, ref: Ref) -> Tensor:
        return self.session.once((Mirror, ref), lambda: Step(self.session, [], [ref])).run([], self.cancel)[0]

    def _types(self, ref: Ref) -> list[dtypes.DType]:
        node = self.session.model.graph.nodes[ref.node]
        return [dtypes.from_enum(attr(node, key).type) for key in ("key_dtype", "value_dtype")]

    def _steps(self, ref: Ref) -> tuple[Step, Step]:
        """Export and import."""
        session, (keys, values) = self.session, self._types(ref)

        def add() -> tuple[Step, Step]:
            b = Builder(session.scope())
            exported = b.node("LookupTableExportV2", ref, Tkeys=keys, Tvalues=values).node
            feeds = [b.placeholder(keys), b.placeholder(values)]
            imported = b.node("LookupTableImportV2", ref, *feeds, Tin=keys, Tout=values).node
            session.extend(b.new)
            return Step(session, [], [Ref(exported, 0), Ref(exported, 1)]), Step(session, feeds, [], [imported])

        return session.once((Mirror, ref), add)

    def _table(self, ref: Ref) -> Held:
        node, (keys, values) = self.session.model.graph.nodes[ref.node], self._types(ref)
        attrs = {key: node.attr[key] for key in ("key_dtype", "value_dtype", "value_shape") if key in node.attr}
        (table,) = self.eager.op(node.op, [], self.cancel, "", **attrs)
        content = self._steps(ref)[0].run([], self.cancel)
        self.eager.op("LookupTableImportV2", [table, *content], self.cancel, Tin=keys, Tout=values)
        return table

    def write_back(self) -> None:
        """Give the session what the function has changed."""
        variables, cancel = {}, Cancel()
        for ref, copy in self.copies.items():
            if isinstance(copy, Held) and copy.holds:
                variables[ref.node] = read_variable(self.eager, copy, cancel)
            elif self._ops[ref] in _TABLES[1:]:
                keys, values = self._types(ref)
                self._steps(ref)[1].run(
                    self.eager.op("LookupTableExportV2", [copy], cancel, Tkeys=keys, Tvalues=values)
                )
        session_variables(self.session).write(variables)
