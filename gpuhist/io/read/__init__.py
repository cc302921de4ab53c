"""Formats in: each gives a `Source`."""
