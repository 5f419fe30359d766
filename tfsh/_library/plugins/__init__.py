"""Find plugins, and load them into the worker."""
