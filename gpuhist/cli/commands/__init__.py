"""A command is a file with a function of its name. It imports NumPy only once it runs."""

from importlib import import_module

from gpuhist.cli.app import app as app

for name in ("segment", "batch", "fit", "distance", "evaluate", "sample", "doctor"):
    import_module(f"{__name__}.{name}")
