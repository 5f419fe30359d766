"""Guess the inputs and outputs of a graph that has no signature."""

from __future__ import annotations

import re

from tfsh._graph.graph import PLACEHOLDERS, QUEUES, VARIABLES, Graph, source

_CHORE_SCOPE = re.compile(
    r"(?:^|/)(?:(?:save|gradients|gradient_tape|Initializer|IsInitialized|zero_fraction|report_uninitialized_\w+)(?:_\d+)?/"
    r"|saver_filename$)"
)
_CHORE_OP = re.compile(
    r"(Resource)?(Sparse)?Apply|Assign|Save|Restore|.*Summary|MergeV2Checkpoints|VarIsInitializedOp"
    r"|IsVariableInitialized|InitializeTable|LookupTable(Import|Insert)|.*Grad$|.*Backprop"
)
_NO_RESULT = re.compile(
    r".*Dataset|Optional|NoOp|Assert|ControlTrigger|PrintV2|Queue(Enqueue|Close|Size|IsClosed)|MakeIterator|WriteFile|_Retval|_Arg"
    r"|Destroy|.*HashTable|Switch|Enter|NextIteration|LoopCond|Stack(Push|Close)|TensorArrayClose|Iterator(V2|To.*)?$"
)
_GOOD_NAME = re.compile(
    r"(?i)(?:^|[/_])(out|outputs?|pred\w*|prob\w*|logits?|scores?|result|softmax|y|detection\w+)(_\d+)?$"
)
_POOR_NAME = re.compile(r"(?i)loss|accuracy|cost|xent|entropy|train|metric|assert|regulariz")
_GOOD_OPS = frozenset({"Softmax", "Sigmoid", "ArgMax", "TopKV2", "LogSoftmax"})
_SOURCES = PLACEHOLDERS | VARIABLES | QUEUES | {"PlaceholderWithDefault"}


def chores(graph: Graph) -> set[str]:
    """Nodes that save, initialise, differentiate, train or summarise, and whatever comes of them."""
    ops = {op for op in set(graph.ops.values()) if _CHORE_OP.match(op)}
    scoped = graph.downstream(name for name in graph.nodes if _CHORE_SCOPE.search(name))
    # What follows an assignment may well be a result, such as a counter's new value.
    return scoped.union(graph.named(ops))


def likely_inputs(graph: Graph, hidden: set[str]) -> list[str]:
    return [name for name in graph.named(PLACEHOLDERS) if name not in hidden]


def likely_outputs(graph: Graph, hidden: set[str]) -> list[str]:
    """Best first: the ends of the graph once `hidden` is gone, and predictions that only a loss consumes."""
    ops, consumers = graph.ops, graph.consumers
    fed = graph.downstream(likely_inputs(graph, hidden))
    barren = {op for op in set(ops.values()) if _NO_RESULT.match(op) or op in _SOURCES}
    trains = any("gradient" in name for name in hidden)

    def reads_variable(name: str) -> bool:
        inputs = graph.nodes[name].input
        return ops[name] in ("Identity", "ReadVariableOp") and bool(inputs) and ops.get(source(inputs[0])) in VARIABLES

    scores: dict[str, int] = {}
    for name, op in ops.items():
        if name in hidden or op in barren:
            continue
        users = consumers.get(name)
        if users is None or ops[users[0]] == "_Retval":
            score = 4 if name in fed else -4 if op == "Const" or reads_variable(name) else 0
        elif name in fed and hidden and all(user in hidden for user in users):
            score = 1
        elif trains and name in fed and (op == "Softmax" or _GOOD_NAME.search(name)):
            score = 3
        else:
            continue
        scores[name] = (
            score + 3 * bool(_GOOD_NAME.search(name)) + 2 * (op in _GOOD_OPS) - 2 * bool(_POOR_NAME.search(name))
        )
    best = max(scores.values(), default=0)
    # Stray constants and reads count only when there is nothing else.
    return sorted(
        (name for name, score in scores.items() if score >= min(best, 0 if fed else -1)), key=lambda name: -scores[name]
    )
