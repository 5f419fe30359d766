"""Model files: read them, name their tensors and plan their loading, all without the library."""
