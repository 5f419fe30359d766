"""Commands for eager ops, gradients and new functions."""
