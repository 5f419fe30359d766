"""tree: what a node comes from, or leads to."""

from __future__ import annotations

from collections.abc import Iterator

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.nodes import Document, ref_text
from tfsh._commands.kit.options import ALL, SIG
from tfsh._graph.graph import CONTROL, Ref
from tfsh._model.names import Names
from tfsh._views.nodes import tree_view


def _neighbours(names: Names, name: str, down: bool) -> list[Ref]:
    """Inside functions, the wiring of calls and the order of reads are left out: they would bury the data flow."""
    flat = names.flat

    def adjacent(name: str) -> list[Ref]:
        if not down:
            if flat.is_helper(name) and flat.nodes[name].op == "Switch":
                return flat.inputs(name)[:1]
            return [ref for ref in flat.inputs(name) if ref.output != CONTROL or name not in flat.inner]
        users = dict.fromkeys(flat.consumers.get(name, ()))
        return [
            Ref(user)
            for user in users
            if not (user in flat.inner or user in flat.calls)
            or any(ref.node == name and ref.output != CONTROL for ref in flat.inputs(user))
        ]

    found, waiting, passed = [], adjacent(name)[::-1], set()
    while waiting:
        ref = waiting.pop()
        if not flat.is_wiring(ref.node):
            found.append(ref)
        elif ref.node in passed:
            continue
        elif further := adjacent(ref.node):
            passed.add(ref.node)
            waiting += further[::-1]
        elif not flat.is_helper(ref.node) or flat.outputs.get(flat.unref(ref)) == ref:
            found.append(ref)
    return list(dict.fromkeys(found)) if down else found


def _rows(names: Names, root: Ref, down: bool, limit: float) -> Iterator[Document]:
    flat, seen = names.flat, set()
    stack = [(root, 0, True)]
    while stack:
        ref, depth, last = stack.pop()
        known = ref.node in flat.nodes
        children = _neighbours(names, ref.node, down) if known else []
        repeated = ref.node in seen and bool(children)
        shown = flat.unref(ref)
        yield {
            "name": ref_text(names, ref),
            "op": (flat.calls.get(shown.node) or flat.nodes[ref.node]).op if known else "(missing)",
            **(names.declared(shown).document() if known and ref.output != CONTROL else {"dtype": None, "shape": None}),
            "depth": depth,
            "last": last,
            "seen": repeated,
            "more": bool(children) and depth >= limit,
        }
        if not repeated and depth < limit:
            seen.add(ref.node)
            stack += [(child, depth + 1, not at) for at, child in enumerate(reversed(children))]


def _tree(context: Context, args: Args) -> Reply:
    plain = context.names(args.sig).reaching([args.name])
    names = plain.deep
    root = names.flat.ref(plain.tensor(args.name, "feed" if args.down else "fetch"))
    rows = _rows(names, root, args.down, float("inf") if args.all else args.depth)
    return Reply({"tree": rows}, lambda screen: tree_view(rows, screen))


COMMAND = Command(
    "tree",
    "Look",
    "Show what a tensor is computed from, or what uses it",
    _tree,
    [Argument("NAME", "tensor", "where to start")],
    [
        Option("--down", "switch", "follow consumers instead of inputs"),
        Option("--depth", "count", "how many levels; default: 6", "N", default=6),
        ALL,
        SIG,
    ],
    ["tree scores", "tree image --down --depth 3"],
)
