"""Lines of styled text, and the streams that they are written to."""
