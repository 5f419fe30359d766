"""Compare the structure and the weights of two models."""
