"""A command is a file with a function of its name. It imports NumPy only once it runs."""

from importlib import import_module

from gpuhist.cli.app import app as app

_IN_ORDER = "segment batch fit sieve polygons stats evaluate distance sample doctor"

for name in _IN_ORDER.split():
    import_module(f"{__name__}.{name}")
