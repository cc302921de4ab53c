"""Foreseeable failures. Each also subclasses the builtin that a caller would expect."""

import importlib.util


class GpuhistError(Exception):
    """A failure whose message names the cause and the cure."""


class OptionError(GpuhistError, ValueError):
    """An option is malformed, or does not apply."""


class InputError(GpuhistError, ValueError):
    """An image, model or histogram cannot be used."""


class MissingInputError(InputError, FileNotFoundError):
    """An input does not exist."""


class SeveralArraysError(InputError):
    """A container holds several images; `paths` lists them."""

    def __init__(self, message: str, paths: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.paths = paths


class GridError(InputError):
    """Files do not lie on one pixel grid."""


class OutputError(GpuhistError, OSError):
    """An output cannot be written."""


class OutputExistsError(OutputError, FileExistsError):
    """An output exists, and `overwrite` was not given."""


class StorageError(GpuhistError, OSError):
    """A server refused a request, or kept failing."""


class OddAnswerError(StorageError):
    """A server's answer is final, and is not the file. For a guessed name, it means absent."""


class DeviceError(GpuhistError, RuntimeError):
    """CUDA was asked for and cannot be used."""


class ClusterError(GpuhistError, RuntimeError):
    """A cluster cannot be reached, or cannot do the job."""


class MissingExtraError(GpuhistError, ImportError):
    """A feature needs packages that are not installed."""


class Notice(UserWarning):
    """Something about the data that may change how the result should be read."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise an error that names `extra` unless all `modules` are installed."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(
            f"{purpose} needs {' and '.join(missing)}: install the `{extra}` extra, "
            f"as in pip install '.[{extra}]' from the gpuhist checkout"
        )
