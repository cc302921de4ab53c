"""gpuhist sample"""

from rich_click import IntRange, argument, option

from gpuhist.cli.app import command


@command("sample sample.tif", options=["overwrite"])
@argument("path", metavar="OUTPUT", help="The GeoTIFF to write.")
@option(
    "--size",
    type=IntRange(16, 8192),
    default=1024,
    metavar="N",
    help="Pixels a side. Default: 1024.",
)
def sample(path: str, size: int, **options: bool) -> None:
    """Write a made-up orthophoto to try gpuhist on."""
    from gpuhist.api.sample import write_sample

    write_sample(path, size, **options)
