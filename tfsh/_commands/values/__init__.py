"""Commands that store, show and save values."""
