"""Delimited text, as spreadsheets save it."""
