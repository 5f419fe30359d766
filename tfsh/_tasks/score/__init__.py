"""A model over a data set: its rows in batches, and `score`."""
