"""The functions of `_native/`, as requests: `worker.call(native.sessions.close, number)`.

The type checker sees the real functions, so it checks each request's name, arguments and result. When tfsh runs, each
is only its name, such as 'sessions.close', since the library must never be opened in this process.
"""

from typing import TYPE_CHECKING

__all__ = [
    "api",
    "checkpoints",
    "cluster",
    "eager",
    "files",
    "gates",
    "graphs",
    "plugins",
    "python_ops",
    "registry",
    "sessions",
    "timing",
]


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> str:
        request = f"{self._name}.{function}"
        setattr(self, function, request)
        return request


if TYPE_CHECKING:
    from tfsh._native import (
        api,
        checkpoints,
        cluster,
        eager,
        files,
        gates,
        graphs,
        plugins,
        python_ops,
        registry,
        sessions,
        timing,
    )
else:
    globals().update({name: _Module(name) for name in __all__})
