"""What makes two jobs the same job."""

import hashlib
import json
from collections.abc import Sequence

from gpuhist.io.locations import shown, stamp
from gpuhist.io.source import reading
from gpuhist.model import Model
from gpuhist.settings import Settings

_FIT_OPTIONS = ("k", "method", "solver", "init", "max_iter", "bins", "space", "clip")
_LABEL_OPTIONS = ("bands", "nodata", "channel_axis", "select", "smooth")


def fingerprint(images: Sequence[str], settings: Settings, model: Model | None) -> str:
    """Changes with the inputs, and with whatever decides their labels."""
    chosen = {name: getattr(settings, name) for name in _FIT_OPTIONS + _LABEL_OPTIONS}
    chosen["k"] = settings.classes
    stamps = []
    for image in images:
        with reading(shown(image)):
            stamps.append(stamp(image))
    text = json.dumps([stamps, chosen, model and model.to_json()], default=dict)
    return hashlib.sha256(text.encode()).hexdigest()
