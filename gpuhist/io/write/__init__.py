"""Formats out: each gives a `Sink`."""
