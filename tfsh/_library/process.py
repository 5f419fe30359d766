"""Find libtensorflow and spawn the worker process, whose entry point is `_native/worker.py`.

This module imports almost nothing, so that the worker can load the library while the parent imports the rest of tfsh.
"""

from __future__ import annotations

import _socket
import os
import sys

RUNTIMES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}  # a worker may be given one of these as its library
_FILE_NAMES = (
    "libtensorflow_cc.so.2",
    "libtensorflow_cc.2.dylib",
    "libtensorflow.so.2",
    "libtensorflow.so",
    "libtensorflow.dylib",
)
# The worker's arguments are the module search path, "--", its scratch folder and the other paths that it may write.
_WORKER_PROGRAM = """
import sys
end = sys.argv.index("--")
sys.path[:] = sys.argv[1:end]
from tfsh._native.worker import main
main(3, sys.argv[end + 1], sys.argv[end + 2 :])
"""


def find_library(wanted: str | None) -> str | None:
    """Return the path of libtensorflow, or None if there is none.

    `wanted`, or else $TFSH_LIB, names a file, a folder or an installed version. The default is the library in the
    tensorflow package, or else the newest that `lib install` has fetched.
    """
    wanted = wanted or os.environ.get("TFSH_LIB")
    if not wanted:
        return wheel_library() or _newest_build()
    if os.path.isfile(wanted):
        return os.path.abspath(wanted)
    if not os.path.isdir(wanted):
        from tfsh._library.builds import build_folder

        wanted = build_folder(wanted)
    return (
        _first_library_in([wanted, os.path.join(wanted, "lib"), os.path.join(wanted, "tensorflow")]) if wanted else None
    )


def wheel_library() -> str | None:
    """Return the library in the tensorflow package that is installed beside tfsh, if any."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("tensorflow")
    return _first_library_in(list(spec.submodule_search_locations or ())) if spec else None


def _newest_build() -> str | None:
    from tfsh._library.builds import builds_folder, installed_versions

    versions = installed_versions()
    return find_library(os.path.join(builds_folder(), versions[-1])) if versions else None


def _first_library_in(folders: list[str]) -> str | None:
    files = (os.path.join(folder, name) for folder in folders for name in _FILE_NAMES)
    return next((os.path.abspath(file) for file in files if os.path.isfile(file)), None)


def _make_scratch_folder() -> str:
    """Make a private folder in $TMPDIR and return its path. Most commands work even if that fails."""
    folder = os.path.join(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f"tfsh-worker-{os.urandom(8).hex()}")
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.mkdir(folder, 0o700)
    except OSError:
        pass
    return folder


class WorkerProcess:
    """A spawned worker process. Closing the `control` socket ends it; `log` is a pipe from its stdout and stderr.

    It may write only in its `scratch` folder and in the `writable` paths, and that is fixed for its life.
    """

    def __init__(
        self, library: str, verbose: bool, writable: tuple[str, ...] = (), settings: dict[str, str] | None = None
    ) -> None:
        self.library = library
        self.writable = writable
        self.settings = settings or {}  # variables that are added to its environment
        self.scratch = _make_scratch_folder()
        self.control, worker_end = _socket.socketpair()
        self.log, log_end = os.pipe()
        environment = {**os.environ, "TFSH_WORKER_LIBRARY": library, "TF_CPP_MIN_LOG_LEVEL": "0" if verbose else "3"}
        environment.update(self.settings, TMPDIR=self.scratch)
        if library in RUNTIMES.values():  # its numpy only holds arrays, and needs no threads
            environment["OPENBLAS_NUM_THREADS"] = "1"
        package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        paths = [path for path in sys.path if os.path.isabs(path)]
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-S", "-c", _WORKER_PROGRAM, *paths, package_parent, "--", self.scratch, *writable],
            environment,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, log_end, 1),
                (os.POSIX_SPAWN_DUP2, log_end, 2),
                (os.POSIX_SPAWN_DUP2, worker_end.fileno(), 3),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            ],
            setpgroup=0,  # Ctrl-C is for tfsh to handle
        )
        worker_end.close()
        os.close(log_end)

    def new_channel(self) -> int:
        """Make a socket pair for requests, send one end to the worker, and return the other's file descriptor."""
        parent_end, worker_end = _socket.socketpair()
        try:
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, worker_end.fileno().to_bytes(4, sys.byteorder))
            self.control.sendmsg([b"c"], [rights])
            return parent_end.detach()
        finally:
            parent_end.close()
            worker_end.close()
