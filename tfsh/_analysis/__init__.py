"""Checks, comparisons and sums over models and values."""
