"""A command is a file with a function of its name. It imports NumPy only once it runs."""

from importlib import import_module

from gpuhist.cli.app import COMMANDS
from gpuhist.cli.app import app as app

for name in COMMANDS.split():
    import_module(f"{__name__}.{name}")
