"""Options in messages, as they are typed on a command line."""

import ast
import re

from gpuhist.core.options import OPTIONS

_MENTION = re.compile(rf"`({'|'.join(OPTIONS)})(?:=([^`]+))?`")


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def respelled(message: str) -> str:
    """
    >>> respelled("`max_iter`, `clip=False`, `bands=(4, 1)`, `select={'time': 0}`, `other`")
    '--max-iter, --no-clip, --bands 4,1, --select time=0, `other`'
    """
    return _MENTION.sub(_typed, message)


def _typed(mention: re.Match[str]) -> str:
    name = mention[1]
    try:
        value = ast.literal_eval(mention[2] or "True")
    except (SyntaxError, TypeError, ValueError):  # part of a file's name, perhaps
        return mention[0]
    match value:
        case bool():
            return flag(name if value else f"no_{name}")
        case dict():
            value = ",".join(f"{key}={item}" for key, item in value.items())
        case list() | tuple():
            value = ",".join(map(str, value))
    return f"{flag(name)} {value}"
