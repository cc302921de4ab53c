"""The program, and how a function becomes one of its commands."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

from gpuhist import __version__
from gpuhist.cli.spelling import flag, respelled
from gpuhist.core.options import GROUPS, OPTIONS
from gpuhist.core.values import FLAG
from gpuhist.errors import OptionError

Command = Callable[..., None]
Inputs = Annotated[
    list[str], Argument(metavar="INPUT", help="Files, folders, Zarr stores or URLs.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors, notes and --json.")]


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


def _without_types(parameters: list[Any]) -> list[Any]:
    """Typer has no setting to keep Python's types, such as <bool>, out of the help."""
    for parameter in parameters:
        parameter.display_type = lambda ctx: ""
    return parameters


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def output_option(text: str) -> Any:
    return Option("--output", "-o", metavar="PATH", help=text)


def _epilog(*examples: str) -> str:
    return "\n\n".join(["Examples:", *(f"gpuhist {example}" for example in examples)])


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpuhist {__version__}")
        raise typer.Exit


@app.callback(
    epilog=_epilog("sample sample.tif", "segment sample.tif -o classes.tif -k 5 --smooth 3")
)
def _overview(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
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

        own = inspect.signature(function).parameters.values()
        parameters = [p for p in own if p.kind != p.VAR_KEYWORD] + list(map(_parameter, names))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(cls=_Command, epilog=_epilog(*examples))(run)

    return add


def _parameter(name: str) -> inspect.Parameter:
    kind, form, text, default = OPTIONS[name]
    flags = [flag(name), "--k"] if name == "k" else [flag(name)]
    if default == "True":
        flags = [f"{flag(name)}/{flag('no_' + name)}"]
        text += " Default: on."
    elif default and kind is not FLAG:
        text += f" Default: {default}.".replace('"', "")
    option = Option(
        *flags,
        metavar=form or None,
        help=respelled(text).replace("\n", " "),
        rich_help_panel=next(title for title, group in GROUPS.items() if name in group),
    )
    annotation: Any = Annotated[(bool if kind is FLAG else str) | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _read(name: str, text: str | bool) -> object:
    try:
        return text if isinstance(text, bool) else OPTIONS[name].kind.read(text)
    except ValueError:
        raise OptionError(f"`{name}` takes {OPTIONS[name].form}, not {text!r}") from None
