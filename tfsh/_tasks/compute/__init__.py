"""Tasks for eager ops, function calls, gradients and new functions."""
