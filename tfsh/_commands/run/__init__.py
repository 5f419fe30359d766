"""Commands that run a graph or a function."""
