"""A shell and command-line tool over TensorFlow's C API.

Only the names in `__all__` are public. Every module that starts with an underscore may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
