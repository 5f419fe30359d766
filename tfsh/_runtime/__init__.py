"""The worker process that holds the library, and the state that lives in it."""
