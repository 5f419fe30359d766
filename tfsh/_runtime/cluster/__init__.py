"""The eager context as a member of a cluster."""
