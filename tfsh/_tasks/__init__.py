"""What tfsh does. A task takes a client and typed arguments, and returns a typed document."""
