"""Find which of a session's variables, tables, queues and iterators a run would change."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.catalog import writes_variable
from tfsh._graph.effects import EffectChecker
from tfsh._graph.graph import TABLES, VARIABLES
from tfsh._model.resolve.run import ResolvedRun

_TAKES_ELEMENTS = re.compile(
    "QueueDequeue|(MultiDevice)?IteratorGetNext|ReaderRead|BarrierTakeMany|(Resource|Sparse)?AccumulatorTake"
    "|(Ordered)?(Map)?Unstage|RecordInput"
)
_SEES_ELEMENTS = re.compile(
    "Queue(Size|IsClosed)|Barrier(Ready|Incomplete)Size|ReaderNum|(Stage|(Ordered)?Map)(Peek|Size)"
)
_HAS_OWN_STATE = re.compile("(Ordered)?(Map)?(Unstage|Stage|Clear)|RecordInput")  # these take no handle
_WRITES_TABLE = re.compile("LookupTable(Insert|Remove|Import)|InitializeTable")
_STARTS_ITERATOR = frozenset({"MakeIterator", "DeserializeIterator"})
_CHANGES_NOTHING = re.compile(
    r"DisableCopyOnRead|Iterator(To|From)StringHandle|IteratorGetDevice|SerializeIterator|\w*MutexLock"
    r"|\w*Dataset(V\d+)?$|\w*Summary(Writer|FileWriter|DbWriter)?$"
)
# What these ops make ends with the run, or holds no state of the model's.
_SHORT_LIVED = re.compile("Anonymous|Dummy|TensorArray|Stack|TemporaryVariable|Mutex|SummaryWriter")


class ElementUse(NamedTuple):
    """A node that takes or counts the elements of a queue, an iterator or the like."""

    node: str
    source: str  # the node that holds the elements
    takes: bool  # False if it only counts or peeks


class StateUse(NamedTuple):
    """The session state that a run may change or depend on.

    Nodes are named by call path, with every call, branch and loop inlined.
    """

    variables: frozenset[str] = frozenset()  # those that the run may write
    tables: frozenset[str] = frozenset()  # likewise
    others: frozenset[str] = frozenset()  # the queues, iterators and other resources that it may change
    filled: frozenset[str] = frozenset()  # those of `others` that it may add to or set up
    elements: tuple[ElementUse, ...] = ()  # its uses of elements that were there before it began
    through_iterators: frozenset[str] = frozenset()  # variables and tables that making those elements may write

    @property
    def changes_state(self) -> bool:
        """Whether the session may differ after the run."""
        return bool(self.variables or self.tables or self.others)


def state_use(run: ResolvedRun) -> StateUse:
    """Find what the run would do to the session's state.

    Where a handle cannot be traced to its source, every resource that it might refer to is included.
    """
    graph = run.graph
    kinds = _OpKinds(graph.functions, run.names.lookup)
    nodes = fn.with_bodies((graph.nodes[name] for name in run.needed), graph.functions)
    if not any(map(kinds.uses_state, {node.op for node in nodes})):
        return StateUse()
    return _HandleTracer(run, kinds).state_use()


class _OpKinds:
    """A classifier of op types by what they do with state that outlasts a run."""

    def __init__(self, functions: fn.Functions, lookup: fn.OpLookup) -> None:
        self._functions, self._lookup = functions, lookup
        self._effects = EffectChecker({}, lookup)
        self.uses_state = cache(self._uses_state)
        self.holds_state = cache(self._holds_state)

    def _uses_state(self, op: str) -> bool:
        """Return whether the op may change such state, or depends on the elements in it."""
        if _HAS_OWN_STATE.match(op) or _SEES_ELEMENTS.match(op):
            return True
        if (
            op in self._functions
            or _CHANGES_NOTHING.match(op)
            or not self._effects.state_changing_ops([protos.NodeDef(op=op)])
        ):
            return False
        definition = self._lookup(op)
        return definition is not None and any(map(_is_handle, definition.input_arg))

    def _holds_state(self, op: str) -> bool:
        """Return whether the op outputs a handle to such state, as a variable, a table or a queue does."""
        if op in VARIABLES or op in TABLES:
            return True
        definition = None if op in self._functions or _SHORT_LIVED.match(op) else self._lookup(op)
        if definition is None or not definition.is_stateful or any(map(_is_handle, definition.input_arg)):
            return False
        return any(map(_is_handle, definition.output_arg))


def _is_handle(argument: protos.OpDef.ArgDef) -> bool:
    return argument.is_ref or (bool(argument.type) and dtypes.from_enum(argument.type) == dtypes.RESOURCE)


class _HandleTracer:
    """An analysis that follows the handles which a run's ops take back to the nodes that hold the state."""

    def __init__(self, run: ResolvedRun, kinds: _OpKinds) -> None:
        names = run.names.inline_needed_by(run.endpoints.roots, loops=True)
        endpoints = run.endpoints.in_flat_graph(names.flat)
        self._kinds, self._flat = kinds, names.flat
        self._fed = {ref for name, ref in endpoints.feeds.items() if name not in run.selectors}
        self._needed = self._flat.needed([*endpoints.fetches.values(), *run.targets], self._fed)
        self._holders = {name for name in self._needed if kinds.holds_state(self._flat.ops[name])}

    def state_use(self) -> StateUse:
        """Collect the uses of state over all nodes that the run needs."""
        flat = self._flat
        changed: set[str] = set()
        filled: set[str] = set()
        restarted: set[str] = set()  # iterators that the run sets up itself, so their old position does not matter
        elements: list[ElementUse] = []
        for name in self._needed:
            ops = {node.op for node in fn.with_bodies([flat.nodes[name]], flat.functions)}
            for op in sorted(filter(self._kinds.uses_state, ops)):
                holders = self._holders_used(name, op)
                takes, sees = bool(_TAKES_ELEMENTS.match(op)), bool(_SEES_ELEMENTS.match(op))
                if not sees:
                    changed.update(holders)
                if takes or sees:
                    elements += [ElementUse(name, holder, takes) for holder in holders if holder not in restarted]
                    continue
                filled.update(holders)
                if op in _STARTS_ITERATOR and len(holders) == 1:
                    restarted.update(holders)
        variables = frozenset(name for name in changed if flat.ops[name] in VARIABLES)
        tables = frozenset(name for name in changed if flat.ops[name] in TABLES)
        others = frozenset(changed - variables - tables)
        has_iterator = any("Iterator" in flat.ops[each.source] for each in elements)
        indirect = self._written_by_data_sets() if has_iterator else frozenset()
        return StateUse(variables, tables, others, others & filled, tuple(elements), indirect)

    def _written_by_data_sets(self) -> frozenset[str]:
        """Return the variables and tables that the model's dataset functions, such as that of a map, may write."""
        flat, written = self._flat, set[str]()
        for name, node in flat.nodes.items():
            data_sets = [each for each in fn.with_bodies([node], flat.functions) if "Dataset" in each.op]
            ops = {each.op for each in fn.with_bodies(data_sets, flat.functions)}
            if writers := [op for op in ops if writes_variable(op) or _WRITES_TABLE.match(op)]:
                given = flat.needed(flat.data_inputs(name))
                holders = [
                    each for each in given if flat.ops[each] in VARIABLES or flat.ops[each].startswith("Mutable")
                ]
                written.update(each for each in holders if any(self._can_use(op, each) for op in writers))
        return frozenset(written)

    def _holders_used(self, name: str, op: str) -> list[str]:
        """Return the nodes whose state `op` uses. It is the op of the node `name`, or one in that node's functions."""
        flat = self._flat
        inputs = flat.data_inputs(name)
        if _HAS_OWN_STATE.match(op) or (_SEES_ELEMENTS.match(op) and not inputs):
            return [name]
        is_in_function = op != flat.ops[name]
        if not is_in_function:
            origins = [flat.origin(ref).node for ref in inputs]
            if direct := self._suitable_holders(op, origins):
                return direct
            if self._uses_short_lived_state(op, origins):
                return []
        holders = self._suitable_holders(op, flat.needed(inputs, self._fed))
        if is_in_function:  # a function may make a handle of its own to shared state
            body = fn.with_bodies([flat.nodes[name]], flat.functions)[1:]
            if any(self._kinds.holds_state(node.op) for node in body):
                holders.append(name)
        return holders

    def _suitable_holders(self, op: str, candidates: list[str]) -> list[str]:
        """Return those of `candidates` that hold state of a kind that `op` works on."""
        return [name for name in candidates if name in self._holders and self._can_use(op, name)]

    def _uses_short_lived_state(self, op: str, origins: list[str]) -> bool:
        """Return whether `op`, whose inputs come from `origins`, works on a resource that ends with the run."""
        origin_ops = [self._flat.ops.get(name, "") for name in origins]
        if origin_ops and _SHORT_LIVED.match(origin_ops[0]):
            return True
        return op in _STARTS_ITERATOR and any(each.startswith("Anonymous") for each in origin_ops)

    def _can_use(self, op: str, holder: str) -> bool:
        """Return whether `op` can work on the kind of state that `holder` has."""
        held = self._flat.ops[holder]
        if writes_variable(op):
            return held in VARIABLES
        if _WRITES_TABLE.match(op):
            return held not in VARIABLES
        if _TAKES_ELEMENTS.match(op) or _SEES_ELEMENTS.match(op) or op.startswith("Queue") or "Iterator" in op:
            return held not in VARIABLES and held not in TABLES
        return True
