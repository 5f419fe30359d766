"""The command-line entry point.

Before anything slow is imported, it passes the command to a named session, or starts the worker process early.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tfsh._library.process import WorkerProcess


def _option_value(argv: list[str], *flags: str) -> str | None:
    """Return the last value given for one of `flags`, without loading the argument parser."""
    found = None
    for index, word in enumerate(argv):
        flag, equals, value = word.partition("=")
        if word == "--":
            break
        if flag in flags and (equals or index + 1 < len(argv)):
            found = value if equals else argv[index + 1]
    return found


def _run_in_session(name: str, argv: list[str]) -> int | None:
    """Run the command line in the named session and return its exit status, or None if it must run in this process."""
    from tfsh import _session_client

    try:
        outcome = _session_client.request(name, "argv", argv)
    except _session_client.SessionAccessError:
        return None
    if outcome is None or outcome == _session_client.RUN_LOCALLY:
        return None
    if outcome == _session_client.ATTACH:
        import signal

        from tfsh._shell.prompt import NamedSessionBackend, run_prompt

        signal.signal(signal.SIGINT, signal.default_int_handler)
        return run_prompt(NamedSessionBackend(name, argv))
    if len(outcome) == 2:  # a letter and the exit status
        return outcome[1]
    from tfsh._errors import LibraryError
    from tfsh._views.terminal.console import ClientConsole

    error = LibraryError(f"session {name} ended during the command", f"start it again: tfsh -s {name} start [MODEL]")
    ClientConsole().error(error, "--json" in argv)
    return error.exit_status


class _PandasBlocker:
    """An import finder that hides pandas. tfsh never uses it, but pyarrow imports it if it can, which takes 0.3 s."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """Raise for pandas, and leave every other module to the finders that follow."""
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _start_worker_early(argv: list[str]) -> WorkerProcess | None:
    """Start the worker if the command is likely to need it, so that its library loads while tfsh imports modules."""
    from tfsh._commands import USUALLY_RUN

    first_words = (word.partition(" ")[0] for word in argv)
    asks_for_help = not {"-h", "--help", "help", "completions"}.isdisjoint(argv)
    will_run = not USUALLY_RUN.isdisjoint(first_words) or "--layers" in argv  # a plain `diff` may only read the files
    if asks_for_help or not will_run:
        return None
    if _option_value(argv, "--allow-write") is not None:  # a worker must be told where it may write when it starts
        return None
    if _option_value(argv, "--dask") is not None:  # the model runs on the cluster
        return None
    from tfsh._library.process import RUNTIMES, WorkerProcess, find_library

    extensions = (word.rpartition(".")[2] for word in argv[:2] if "." in word)
    runtime = next((RUNTIMES[extension] for extension in extensions if extension in RUNTIMES), None)
    library = runtime or find_library(_option_value(argv, "--lib"))
    return WorkerProcess(library, "-v" in argv or "--verbose" in argv) if library else None


def _run(argv: list[str]) -> int:
    """Run a command line, in a named session or here, and return its exit status."""
    for descriptor in range(3):  # so that no file that we open takes the place of a closed standard stream
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # a write must still fail
    name = _option_value(argv, "-s", "--session")
    name = os.environ.get("TFSH_SESSION") if name is None else name
    status = _run_in_session(name, argv) if name else None
    if status is not None:
        return status
    process = None if name else _start_worker_early(argv)
    # tfsh does no linear algebra, and the threads that OpenBLAS starts would compete with the library's loading.
    os.putenv("OPENBLAS_NUM_THREADS", "1")  # not os.environ, which is what other programs are given
    # Modules and graphs are many long-lived objects, which the default threshold of 700 would scan again and again.
    import gc

    gc.set_threshold(50_000)
    sys.meta_path.insert(0, _PandasBlocker())
    from tfsh._shell import cli

    return cli.main(argv, process)


def main() -> None:
    """Run the process's command line and exit with its status."""
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    if sys.stdout is not None:
        sys.stdout.flush()
    os._exit(status)  # everything is written and the worker is gone; tearing down numpy and protobuf only takes time


if __name__ == "__main__":
    main()
