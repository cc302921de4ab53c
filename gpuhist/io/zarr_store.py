"""Finding the array that is meant in a Zarr store, and what its groups say of it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import zarr

from gpuhist.errors import InputError, SeveralArraysError
from gpuhist.io.locations import filesystem, is_remote, shown


class Found(NamedTuple):
    """An array, its own and its groups' attributes, and a look-up of the arrays beside it."""

    location: str
    array: Any
    attributes: Mapping[str, Any]
    dimensions: list[str] | None
    sibling: Callable[[str], Any]


def open_store(location: str, read_only: bool = True) -> Any:
    if not is_remote(location):
        return zarr.storage.LocalStore(location, read_only=read_only)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    files, path = filesystem(location)
    # The wrapper leaves the connections to fsspec's own loop, which closes them at exit.
    wrapped = AsyncFileSystemWrapper(files, asynchronous=True, skip_instance_cache=True)
    return zarr.storage.FsspecStore(wrapped, read_only=read_only, path=path)


def open_node(location: str) -> Any:
    return zarr.open(open_store(location), mode="r")


def _joined(location: str, path: str) -> str:
    base, mark, query = location.partition("?") if is_remote(location) else (location, "", "")
    return (base.rpartition("/")[0] if path == ".." else f"{base}/{path}") + mark + query


def find(location: str) -> Found:
    location, inherited, ome = _find_array(location)
    array, group = open_node(location), None
    with suppress(OSError, ValueError):
        group = open_node(_joined(location, ".."))
    if group is not None:
        inherited = {**inherited, **group.attrs}
        ome = ome or _multiscales(group.attrs)

    def sibling(key: str) -> Any:
        return None if group is None else group.get(key)

    dimensions = _dimensions(array) or _ome_axes(ome, array.ndim)
    return Found(location, array, {**inherited, **array.attrs}, dimensions, sibling)


def _find_array(location: str) -> tuple[str, dict[str, Any], Mapping[str, Any]]:
    """The one array that is meant, its groups' attributes, and the pyramid that it is part of."""
    node = open_node(location)
    if isinstance(node, zarr.Array):
        return location, {}, {}
    pyramid = _multiscales(node.attrs)
    levels = pyramid.get("datasets") or pyramid.get("layout") or [{}]
    if base := levels[0].get("path") or levels[0].get("asset"):
        found, attributes, _ = _find_array(_joined(location, base))
        return found, {**node.attrs, **attributes}, pyramid

    members = node.members(max_depth=None)
    arrays = {path: item for path, item in members if isinstance(item, zarr.Array)}
    supporting = {
        word
        for array in arrays.values()
        for key in ("coordinates", "bounds", "ancillary_variables")
        for word in str(array.attrs.get(key, "")).split()
    }
    images = [p for p, a in arrays.items() if a.ndim > 1 and p.split("/")[-1] not in supporting]
    if len(images) == 1:
        return _joined(location, images[0]), dict(node.attrs), {}
    name = shown(location)
    if not images:
        raise InputError(f"{name} lists no array with rows and columns; give the path of one")
    listing = ", ".join(f"{path} {arrays[path].shape}" for path in sorted(images))
    raise SeveralArraysError(
        f"{name} holds several arrays: {listing}. Choose one by path, as in {name}/{min(images)}",
        tuple(_joined(location, path) for path in sorted(images)),
    )


def _multiscales(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    found = attributes.get("ome", attributes).get("multiscales") or {}
    return dict(found[0] if isinstance(found, list) else found)


def _dimensions(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def _ome_axes(pyramid: Mapping[str, Any], count: int) -> list[str] | None:
    axes = pyramid.get("axes", "tczyx" if pyramid else "")  # fixed before OME-Zarr 0.3
    names = [axis["name"] if isinstance(axis, dict) else axis for axis in axes]
    return names if len(names) == count else None
