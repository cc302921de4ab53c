"""A command is a file with a function of its name. It imports NumPy only once it runs."""

from importlib import import_module
from pkgutil import iter_modules

from gpuhist.cli.app import app as app

_ORDER = [
    "segment",
    "batch",
    "fit",
    "sieve",
    "polygons",
    "stats",
    "evaluate",
    "distance",
    "sample",
    "doctor",
]

for name in sorted((module.name for module in iter_modules(__path__)), key=_ORDER.index):
    import_module(f"{__name__}.{name}")
