"""Results drawn as lines of styled text."""
