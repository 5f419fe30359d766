"""Model files: recognise, read, name and rewrite them, all without the library."""
