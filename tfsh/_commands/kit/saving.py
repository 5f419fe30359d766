"""Old names for `_runtime/store.py`."""

from tfsh._runtime.store import check_file, write_file
from tfsh._runtime.store import check_tensors as check_target
from tfsh._runtime.store import save_tensors as save

__all__ = ["check_file", "check_target", "save", "write_file"]
