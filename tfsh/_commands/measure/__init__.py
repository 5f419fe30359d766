"""Commands that time runs and read traces."""
