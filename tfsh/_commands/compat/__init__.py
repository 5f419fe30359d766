"""The spellings of other tools."""
