"""A tensor's summary and values."""
