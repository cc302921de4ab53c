"""Finding the array that is meant in a Zarr store, and what its groups say of it."""

import asyncio
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import zarr

from gpuhist.core.locations import is_remote, shown, split
from gpuhist.errors import InputError, Notice, SeveralArraysError
from gpuhist.io.storage.access import filesystem
from gpuhist.io.zarr_georeference import declared_transform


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
    if files.async_impl:  # in place of a thread for each request, of which there are few
        wrapped._cat_file = lambda *key, **span: asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(files._cat_file(*key, **span), files.loop)
        )
    return zarr.storage.FsspecStore(wrapped, read_only=read_only, path=path)


def open_node(location: str) -> Any:
    return zarr.open(open_store(location), mode="r")


class _Group(NamedTuple):
    """A group above an array, and the path from it down to that."""

    node: Any
    path: str


def _split(location: str) -> tuple[str, str]:
    """The path, and a URL's query."""
    query = split(location).query if is_remote(location) else ""
    return location.removesuffix(query).rstrip("/"), query


def _joined(location: str, path: str) -> str:
    base, query = _split(location)
    return f"{base}/{path}{query}"


def find(location: str) -> Found:
    node = open_node(location)
    array, groups = node, _groups_above(location)
    if not isinstance(node, zarr.Array):
        path, array = _only_image(location, _images(node, location))
        location, steps = _joined(location, path), path.split("/")
        groups = [_Group(group.node, f"{group.path}/{path}") for group in groups]
        for depth in range(len(steps)):
            if (group := node.get("/".join(steps[:depth])) if depth else node) is not None:
                groups.append(_Group(group, "/".join(steps[depth:])))
    if min(array.chunks, default=1) < 1 or min(array.shape, default=0) < 0:
        raise InputError(
            f"{shown(location)} is damaged: it claims the shape {array.shape} in chunks of "
            f"{array.chunks}; copy it again"
        )

    attributes: dict[str, Any] = {}
    pyramid: Mapping[str, Any] = {}
    for group in groups:
        attributes |= group.node.attrs
        if described := _multiscales(group.node.attrs):
            pyramid = described
            attributes |= _level_attributes(group, attributes, array)
    attributes |= array.attrs
    if "spatial:bbox" in attributes:
        attributes["spatial:shape"] = _plane(array, attributes)
    dimensions = _dimensions(array) or _ome_axes(pyramid, array.ndim)
    lengths = dict(zip(dimensions or (), array.shape, strict=False))

    def sibling(key: str) -> Any:
        found = groups[-1].node.get(key) if groups else None
        if not isinstance(found, zarr.Array):
            return None
        # Coordinates of another length are those of another array, or damaged.
        fitting = [lengths[key]] if key in lengths else [1, *array.shape]
        return found if found.ndim != 1 or found.shape[0] in fitting else None

    return Found(location, array, attributes, dimensions, sibling)


def _groups_above(location: str) -> list[_Group]:
    """From the top down. Nothing is asked of what lies above a name that ends in .zarr."""
    base, query = _split(location)
    groups: list[_Group] = []
    folder = base
    while not folder.lower().endswith(".zarr") and "/" in folder.split("://")[-1].lstrip("/"):
        folder = folder.rpartition("/")[0]
        try:
            groups.insert(0, _Group(open_node(folder + query), base[len(folder) + 1 :]))
        except (OSError, ValueError):
            break
    return groups


def _images(node: Any, location: str) -> dict[str, Any]:
    """The arrays in a group that are images, by path; of a pyramid, those of its finest level."""
    if levels := _level_images(node, location):
        if absent := [path for path in _levels(node) if path not in levels]:
            warnings.warn(
                f"{shown(location)} lists levels that it does not hold: {', '.join(absent)}. "
                "The finest of the others is used",
                Notice,
                stacklevel=2,
            )
        return max(levels.values(), key=_fineness)
    arrays: dict[str, Any] = {}
    images: dict[str, Any] = {}
    for name, member in node.members():
        if isinstance(member, zarr.Array):
            arrays[name] = member
        else:
            images |= _below(name, _images(member, _joined(location, name)))
    supporting = {
        word
        for array in arrays.values()
        for key in ("coordinates", "bounds", "ancillary_variables")
        for word in str(array.attrs.get(key, "")).split()
    }
    return images | {p: a for p, a in arrays.items() if a.ndim > 1 and p not in supporting}


def _below(folder: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{folder}/{path}": array for path, array in arrays.items()}


def _only_image(location: str, images: Mapping[str, Any]) -> tuple[str, Any]:
    if len(images) == 1:
        return next(iter(images.items()))
    name = shown(location)
    if not images:
        raise InputError(f"{name} lists no array with rows and columns; give the path of one")
    listing = ", ".join(f"{path} {images[path].shape}" for path in sorted(images))
    raise SeveralArraysError(
        f"{name} holds several arrays: {listing}. Choose one by path, as in {name}/{min(images)}",
        tuple(_joined(location, path) for path in sorted(images)),
    )


def _levels(node: Any) -> dict[str, Mapping[str, Any]]:
    """What a pyramid says of each level, by path. One of web tiles lists none: its groups are."""
    pyramid = _multiscales(node.attrs)
    entries = pyramid.get("datasets") or pyramid.get("layout") or ()
    if not entries and "tile_matrix_set" in pyramid:
        return {path: {} for path in node.group_keys()}
    paths = (entry.get("path", entry.get("asset", entry.get("group"))) for entry in entries)
    return {
        str(path).strip("/"): entry
        for path, entry in zip(paths, entries, strict=True)
        if path not in (None, "", ".")
    }


def _level_images(node: Any, location: str) -> dict[str, dict[str, Any]]:
    levels = {}
    for path in _levels(node):
        level = node.get(path)
        if isinstance(level, zarr.Array):
            levels[path] = {path: level}
        elif level is not None and (images := _images(level, _joined(location, path))):
            levels[path] = _below(path, images)
    return levels


def _fineness(images: Mapping[str, Any]) -> tuple[int, int]:
    """The pixels of a level's largest image; then, since bands may pass for rows, its values."""
    return max((math.prod(_plane(image, {})), image.size) for image in images.values())


def _plane(array: Any, attributes: Mapping[str, Any]) -> list[int]:
    """The rows and columns: the dimensions that GeoZarr names, or else the longest two."""
    names, spatial = _dimensions(array) or [], attributes.get("spatial:dimensions", ())[-2:]
    if len(spatial) == 2 and set(spatial) <= set(names):
        return [array.shape[names.index(name)] for name in spatial]
    longest = sorted(range(array.ndim), key=array.shape.__getitem__)[-2:]
    return [array.shape[axis] for axis in sorted(longest)]


def _level_attributes(pyramid: _Group, common: Mapping[str, Any], array: Any) -> dict[str, Any]:
    """What a pyramid says of the place of the level that holds an array."""
    levels = {
        path: {key: value for key, value in entry.items() if key.startswith(("spatial:", "proj:"))}
        for path, entry in _levels(pyramid.node).items()
    }
    own = next((levels[p] for p in levels if f"{pyramid.path}/".startswith(f"{p}/")), None)
    if own is None:
        return {}
    # A level without a transform covers the same ground as one with, or as the whole pyramid.
    placed = next(filter(declared_transform, [own, *levels.values()]), {})
    registration = {"spatial:registration": common.get("spatial:registration")}
    transform = declared_transform(registration | placed if placed else common)
    if transform is None:
        return own
    a, b, c, d, e, f = transform
    if placed is not own:
        rows, columns = _plane(array, common)
        shape = (placed or common).get("spatial:shape") or _base_shape(pyramid.node, placed, common)
        down, across = shape[-2] / rows, shape[-1] / columns
        a, b, d, e = a * across, b * down, d * across, e * down
    # Under the key that always means corners, whatever the registration.
    return {**own, "spatial:transform": None, "proj:transform": [a, b, c, d, e, f]}


def _base_shape(node: Any, placed: Mapping[str, Any], common: Mapping[str, Any]) -> list[int]:
    """The shape of the level that has these attributes: the finest, of those not derived."""
    entries, levels = _levels(node), _level_images(node, location="")
    paths = [path for path in levels if placed.items() <= entries[path].items()]
    base = max(paths, key=lambda p: ("derived_from" not in entries[p], _fineness(levels[p])))
    return max((_plane(image, common) for image in levels[base].values()), key=math.prod)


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
