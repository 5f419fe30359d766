"""Find libtensorflow and spawn the worker. This imports next to nothing, so the library loads while tfsh does."""

from __future__ import annotations

import _socket
import os
import sys

_FILE_NAMES = (
    "libtensorflow_cc.so.2",
    "libtensorflow_cc.2.dylib",
    "libtensorflow.so.2",
    "libtensorflow.so",
    "libtensorflow.dylib",
)
_START = "import sys; sys.path[:] = sys.argv[1:]; from tfsh._native.worker import main; main(3)"


def find_library(wanted: str | None) -> str | None:
    """The file that `wanted` or $TFSH_LIB names, or holds if it is a folder; by default the tensorflow wheel's."""
    wanted = wanted or os.environ.get("TFSH_LIB")
    if wanted and not os.path.isdir(wanted):
        return os.path.abspath(wanted) if os.path.isfile(wanted) else None
    if wanted:
        folders = [wanted, os.path.join(wanted, "lib"), os.path.join(wanted, "tensorflow")]
    else:
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec("tensorflow")
        folders = list(spec.submodule_search_locations or ()) if spec else []
    files = (os.path.join(folder, name) for folder in folders for name in _FILE_NAMES)
    return next((os.path.abspath(file) for file in files if os.path.isfile(file)), None)


class Process:
    """A worker that has been spawned. Closing `control` ends it; `log` is its standard output and error."""

    def __init__(self, library: str, verbose: bool) -> None:
        self.library = library
        self.control, theirs = _socket.socketpair()
        self.log, log_end = os.pipe()
        environment = {**os.environ, "TFSH_WORKER_LIBRARY": library, "TF_CPP_MIN_LOG_LEVEL": "0" if verbose else "3"}
        here = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        paths = [path for path in sys.path if os.path.isabs(path)]
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-S", "-c", _START, *paths, here],
            environment,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, log_end, 1),
                (os.POSIX_SPAWN_DUP2, log_end, 2),
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 3),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            ],
            setpgroup=0,  # Ctrl-C is for tfsh to handle
        )
        theirs.close()
        os.close(log_end)

    def new_channel(self) -> int:
        ours, theirs = _socket.socketpair()
        try:
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.fileno().to_bytes(4, sys.byteorder))
            self.control.sendmsg([b"c"], [rights])
            return ours.detach()
        finally:
            ours.close()
            theirs.close()
