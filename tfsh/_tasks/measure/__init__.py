"""Tasks that time runs and read traces."""
