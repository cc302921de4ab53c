"""The program, and how a function becomes one of its commands.

It is built on Click, which rasterio loads anyway. Typer would load Pydantic at each start.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import rich_click as click

from gpuhist import __version__
from gpuhist.cli.spelling import flag, respelled
from gpuhist.cli.terminal import printable
from gpuhist.core.options import GROUPS, OPTIONS
from gpuhist.core.values import FLAG
from gpuhist.errors import OptionError

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

COMMANDS = "segment batch fit sieve polygons stats evaluate distance sample doctor"
_INTERRUPTED = 130  # the shell's code for Ctrl-C

json_option: Decorator = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)
quiet_option: Decorator = click.option(
    "--quiet", "-q", is_flag=True, help="Print only errors, notes and --json."
)


def _paths_argument(name: str, form: str, text: str) -> Decorator:
    return click.argument(name, nargs=-1, required=True, metavar=form, help=text)


inputs_argument = _paths_argument("inputs", "INPUT...", "Files, folders, Zarr stores or URLs.")
maps_argument = _paths_argument("maps", "MAP...", "A class map, or the files of one.")


def output_option(text: str, required: bool = True) -> Decorator:
    return click.option("--output", "-o", required=required, metavar="PATH", help=text)


def _epilog(*examples: str) -> str:
    return "\n\n".join(["Examples:", *(f"gpuhist {example}" for example in examples)])


class _Program(click.RichGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it may quote an argument, which may be any file's name
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
        except KeyboardInterrupt:
            raise SystemExit(_INTERRUPTED) from None


@click.group(
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_epilog("sample sample.tif", "segment sample.tif -o classes.tif -k 5 --smooth 3"),
)
@click.command_panel("Commands", commands=COMMANDS.split())
@click.version_option(__version__, message="gpuhist %(version)s", help="Show the version.")
def app() -> None:
    """Class maps of orthophoto mosaics, by k-means over their histogram."""


def command(*examples: str, options: Iterable[str] = ()) -> Callable[[Command], None]:
    """Add a command with these of the shared options. It gets those given as `**options`."""
    names = [name for name in OPTIONS if name in set(options)]

    def add(function: Command) -> None:
        @wraps(function)
        def run(**given: Any) -> None:
            typed = {name: given.pop(name) for name in names}
            function(
                **given, **{n: _read(n, text) for n, text in typed.items() if text is not None}
            )

        # The column shows TEXT for a metavar that is just its parameter's name in capitals.
        arguments = click.RichOptionPanel("Arguments", column_types=["required", "metavar", "help"])
        first = [arguments, click.RichOptionPanel("Options")]
        added = app.command(epilog=_epilog(*examples), panels=first)(run)
        added.params.extend(map(_option, names))

    return add


def _option(name: str) -> click.RichOption:
    kind, form, text, default = OPTIONS[name]
    flags = [flag(name), "--k"] if name == "k" else [flag(name)]
    if default == "True":
        flags = [f"{flag(name)}/{flag('no_' + name)}"]
        text += " Default: on."
    elif default and kind is not FLAG:
        text += f" Default: {default}.".replace('"', "")
    return click.RichOption(
        flags,
        is_flag=kind is FLAG,
        default=None,
        metavar=form or None,
        help=respelled(text).replace("\n", " "),
        panel=next(title for title, group in GROUPS.items() if name in group),
    )


def _read(name: str, text: str | bool) -> object:
    try:
        return text if isinstance(text, bool) else OPTIONS[name].kind.read(text)
    except ValueError:
        raise OptionError(f"`{name}` takes {OPTIONS[name].form}, not {text!r}") from None
