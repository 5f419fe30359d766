"""Tensors: literals, files, casts and statistics."""
