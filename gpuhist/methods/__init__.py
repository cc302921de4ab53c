"""Methods: each picks bands, and measures the image to choose a projection and bins."""

from gpuhist.core.settings import Settings
from gpuhist.errors import OptionError
from gpuhist.io.meaning.bands import Roles
from gpuhist.methods.base import Method, data_bands
from gpuhist.methods.color import COLOR
from gpuhist.methods.distance import DISTANCE
from gpuhist.methods.exg import EXG
from gpuhist.methods.gray import GRAY
from gpuhist.methods.ndvi import NDVI
from gpuhist.methods.ndwi import NDWI
from gpuhist.methods.pca import PCA
from gpuhist.methods.texture import TEXTURE

_OF_COLORS = COLOR, TEXTURE
_ORDERED = GRAY, DISTANCE, PCA, NDVI, NDWI, EXG
METHODS = {method.name: method for method in (*_OF_COLORS, *_ORDERED)}


def named(name: str) -> Method:
    if name not in METHODS:
        raise OptionError(f"`method` must be one of auto, {', '.join(METHODS)}, not {name!r}")
    return METHODS[name]


def for_image(settings: Settings, roles: Roles) -> Method:
    return for_bands(settings, len(settings.bands or data_bands(roles)))


def for_bands(settings: Settings, count: int) -> Method:
    if settings.method != "auto":
        return named(settings.method)
    return GRAY if count == 1 else COLOR


def check_options(method: Method, settings: Settings) -> None:
    for option in settings.given("bins", "space"):
        if option not in method.options:
            others = ", ".join(name for name, other in METHODS.items() if option in other.options)
            raise OptionError(f"`{option}` does not apply to {method.name}; it applies to {others}")
    if method in _OF_COLORS and settings.thresholds:
        others = ", ".join(other.name for other in _ORDERED)
        raise OptionError(
            f"`thresholds` do not apply to {method.name}; choose a `method` of {others}"
        )
    unsuited, suited = ("exact", _ORDERED) if method in _OF_COLORS else ("mixture", _OF_COLORS)
    if settings.solver == unsuited:
        others = ", ".join(other.name for other in suited)
        raise OptionError(
            f"the solver {unsuited} does not apply to {method.name}; it applies to {others}"
        )
