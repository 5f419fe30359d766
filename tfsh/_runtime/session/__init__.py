"""A TF_Session: opening it, adding to its graph, and running steps in it."""
