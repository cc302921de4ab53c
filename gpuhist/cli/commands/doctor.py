"""gpuhist doctor"""

from gpuhist.cli.app import command, json_option
from gpuhist.cli.terminal import print_json


@command("doctor --json")
@json_option
def doctor(as_json: bool) -> None:
    """Show versions and devices, and why CUDA is or is not in use."""
    from gpuhist.cli.installation import findings

    found = findings()
    if as_json:
        print_json(found)
    else:
        flat = {**found.pop("versions"), **found, "gpus": ", ".join(found["gpus"]) or "none"}
        print(*(f"{name:12} {value or 'not installed'}" for name, value in flat.items()), sep="\n")
