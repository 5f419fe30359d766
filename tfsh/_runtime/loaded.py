"""The result of one `load`: a model, its options, and caches of resolved names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from tfsh._graph import protos
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.stablehlo.reader import ModuleReader
from tfsh._model.model import Model
from tfsh._model.names import NameResolver, resolver_for
from tfsh._model.options import LoadOptions

if TYPE_CHECKING:
    from tfsh._library.registry import OpRegistry
    from tfsh._model.resolve.run import ResolvedRun
    from tfsh._values.tensor import Tensor

_CACHED_RUNS = 64


class LoadedModel:
    """A model with its load options and name resolvers.

    A client keeps the one that it began with, whatever other clients load meanwhile.
    """

    def __init__(self, model: Model, options: LoadOptions, registry: Callable[[], OpRegistry]) -> None:
        self.model = model
        self.options = options
        self.assigned: dict[str, Tensor] = {}  # by key, if the model is only a checkpoint and so has no session
        self.modules = ModuleReader(lambda module: registry().module_text(module))
        self._registry = registry
        self._resolve = lru_cache(_CACHED_RUNS)(_resolve)
        self._names: dict[tuple[str | None, bool], NameResolver] = {}

    def names(self, signature: str | None = None, *, running: bool = False) -> NameResolver:
        """Return the name resolver for `signature`, or for the default one. A function's name also serves as one.

        With `running`, it resolves names inside functions with the library's op definitions, which may start the
        worker.
        """
        key = (signature or self.options.sig, running)
        resolvers = self._names
        if key not in resolvers:
            lookup = self._op_def if running else None
            resolvers.setdefault(key, resolver_for(self.model, key[0], lookup, self.modules))
        return resolvers[key]

    def resolve(
        self, names: NameResolver, fetches: Iterable[str], feeds: Iterable[str], targets: Iterable[str] = ()
    ) -> ResolvedRun:
        """Resolve the names of a run's fetches, feeds and targets. Recent results are cached across commands."""
        return self._resolve(names, tuple(fetches), tuple(feeds), tuple(targets))

    @property
    def catalog(self) -> OpCatalog:
        """The definitions of functions and ops. The model's own take precedence over the library's."""
        return OpCatalog(self._op_def, self.model.functions)

    def _op_def(self, op: str) -> protos.OpDef | None:
        return self.model.op_defs.get(op) or self._registry().ops.get(op)

    def forget_names(self) -> None:
        """Clear the caches. Call this when the model gains nodes or functions, or the library gains ops."""
        self._names = {}
        self._resolve.cache_clear()


def _resolve(names: NameResolver, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str]) -> ResolvedRun:
    from tfsh._model.resolve.run import ResolvedRun

    return ResolvedRun(names, fetches, feeds, targets, loops=True)
