"""A damaged model or histogram works, or gives one of gpuhist's own errors."""

import copy
import io
import json
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import gpuhist
from gpuhist.errors import GpuhistError, InputError
from tests.images import scene

pytestmark = pytest.mark.filterwarnings("ignore::gpuhist.errors.Notice")
IMAGE = scene(20, 30)
NONSENSE = [None, [], {}, "", "x", 0, -1, 10**12, [[]]]


def places(value, path=()):
    """The path of every value in a JSON document, but only of the first in each list."""
    keys = value if isinstance(value, dict) else [0] if isinstance(value, list) and value else []
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


@pytest.mark.parametrize(("method", "dtype"), [("color", "u1"), ("color", "u2"), ("exg", "u1")])
def test_any_value_of_a_model_may_be_nonsense(method, dtype):
    image = IMAGE.astype(dtype)
    sound = json.loads(gpuhist.fit(image, 3, method=method).to_json())
    for *path, last in places(sound):
        for value in NONSENSE:
            holder = damaged = copy.deepcopy(sound)
            for key in path:
                holder = holder[key]
            holder[last] = value
            with suppress(GpuhistError):
                model = gpuhist.Model.from_json(json.dumps(damaged))
                assert model.predict(image).max() <= model.k
                gpuhist.histogram(image, like=model)


def test_json_nested_without_end():
    with pytest.raises(InputError, match="not a whole gpuhist model"):
        gpuhist.Model.from_json("[" * 100_000)


def test_any_byte_of_a_histogram_may_be_wrong(tmp_path):
    path, sound = tmp_path / "a.npz", gpuhist.histogram(IMAGE[:2, :3])
    sound.save(path)
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 99]) + content[place + 1 :])
        with suppress(InputError):
            assert gpuhist.Histogram.load(path) == sound


@pytest.mark.parametrize(("dtype", "values", "held"), [("<i8", 10**9, 0), ("|i1", 10**8, 10**8)])
def test_a_histogram_that_claims_too_much_takes_no_memory(tmp_path, dtype, values, held):
    gpuhist.histogram(IMAGE).save(tmp_path / "a.npz")
    header = io.BytesIO()
    described = {"descr": dtype, "fortran_order": False, "shape": (values,)}
    np.lib.format.write_array_header_1_0(header, described)
    with (
        zipfile.ZipFile(tmp_path / "a.npz") as sound,
        zipfile.ZipFile(tmp_path / "b.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as damaged,
    ):
        for name in ("header.npy", "codes.npy"):
            damaged.writestr(name, sound.read(name))
        damaged.writestr("counts.npy", header.getvalue() + bytes(held))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="`counts`"):
            gpuhist.Histogram.load(tmp_path / "b.npz")
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
