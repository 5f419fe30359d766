"""Gradients as graphs. Nothing here runs an op; the library is asked only for gradient nodes and FunctionDefs."""

# TensorFlow's shared_name for a variable that is counted by reference, and so is shared with nothing.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
