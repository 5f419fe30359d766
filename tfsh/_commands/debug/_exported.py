"""Moved."""

from tfsh._tasks.export.files import write_all as write_all
