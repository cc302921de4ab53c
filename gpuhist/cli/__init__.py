"""The command line: each command parses its options, makes one call, and presents the result."""

import sys

from gpuhist.cli.commands import app
from gpuhist.cli.terminal import say, show_messages
from gpuhist.errors import GpuhistError, OptionError


def main() -> None:
    show_messages()
    try:
        app(prog_name="gpuhist")
    except GpuhistError as error:
        say(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        say("Error: out of memory; lower --memory", style="red")
        sys.exit(1)
