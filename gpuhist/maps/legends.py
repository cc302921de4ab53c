"""What a stored map says of its classes."""

from contextlib import suppress

from gpuhist.errors import InputError
from gpuhist.io import metadata
from gpuhist.io.write.sink import Legend
from gpuhist.results.model import Model


def read_legend(location: str) -> Legend:
    """With gpuhist's own tags."""
    with suppress(InputError):
        tags = {
            key: text for key, text in metadata.read(location).items() if key.startswith("GPUHIST_")
        }
        model = Model.from_json(tags.get(metadata.MODEL, ""))
        return model._legend(tags)
    return Legend({}, {})
