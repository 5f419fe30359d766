"""Commands that read a model and run nothing."""
