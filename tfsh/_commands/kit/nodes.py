"""Old names for what is now in `tfsh._tasks.look`."""

from tfsh._tasks.look.functions import function_document
from tfsh._tasks.look.nodes import original

__all__ = ["function_document", "original"]
