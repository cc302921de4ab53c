"""gpuhist sample"""

from typing import Annotated

from typer import Argument, Option

from gpuhist.cli.app import command


@command("sample sample.tif", options=["overwrite"])
def sample(
    output: Annotated[str, Argument(help="The GeoTIFF to write.")],
    size: Annotated[int, Option(min=16, max=8192, metavar="N", help="Pixels a side.")] = 1024,
    **options: bool,
) -> None:
    """Write a made-up orthophoto to try gpuhist on."""
    from gpuhist.api.sample import write_sample

    write_sample(output, size, **options)
