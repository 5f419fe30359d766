"""The C API. This package runs in the worker process only."""
