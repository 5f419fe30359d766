"""Graphs and functions as protos. Nothing here knows of a model or of the library."""
