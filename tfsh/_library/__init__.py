"""The worker process as seen from outside: starting it, asking it, and losing it."""
