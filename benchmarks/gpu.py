"""Time the CUDA backend beside plain CuPy, and check each result against the CPU's."""

import importlib.util
import tempfile
import traceback
from functools import partial
from pathlib import Path

import click
import numpy as np
from numpy.testing import assert_array_equal

import gpuhist
from benchmarks.plain_cupy import Plain, Toolkit
from benchmarks.scenes import Patchwork, one_band
from benchmarks.tables import Table, publish
from benchmarks.timing import call_seconds
from gpuhist import backends
from gpuhist.backends.tallies import BUCKET_BITS, Probe
from gpuhist.core.blocks import Block
from gpuhist.core.rules import Projection, Rounding

K = 5
CONTENTS = ("photo", "flat", "noise")


def cuda_toolkit():
    import cupy
    from cupyx.scipy import ndimage

    def seconds(call):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        call()
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1000

    return Toolkit("cuda", cupy, ndimage, cupy.fuse, cupy.asnumpy, seconds)


def _best(kit, call, compiled=False):
    """A first call compiles; slow ones repeat less."""
    if not compiled:
        call()
    times = [kit.seconds(call)]
    while len(times) < 20 and sum(times) < 0.5:
        times.append(kit.seconds(call))
    return min(times)


def _copy_rate(kit, array):
    """Bytes read and written a second. CuPy's `copy` falls far short of the card's bandwidth."""
    return 2 * array.nbytes / _best(kit, partial(kit.xp.copyto, kit.xp.empty_like(array), array))


def _require_equal(found, expected, name=""):
    if not np.array_equal(found, expected):  # which is many times quicker
        assert_array_equal(found, expected, name)


def _image(xp, photo, side, content):
    repeats = -(-side // len(photo))
    if content == "photo":
        return xp.ascontiguousarray(xp.tile(xp.asarray(photo), (repeats, repeats, 1))[:side, :side])
    image = xp.full((side, side, 3), 90, np.uint8)
    chance = xp.random.default_rng(0)
    noisy = image if content == "noise" else image[:1]  # a flat image still needs k values
    for start in range(0, len(noisy), 1024):
        rows = noisy[start : start + 1024]
        rows[...] = chance.integers(0, 256, rows.shape, np.int32)
    return image


def _jobs(kit, plain, rgb):
    """Name, input, bytes a pixel that must move, gpuhist's call and plain CuPy's."""
    band = kit.xp.ascontiguousarray(rgb[..., 1])
    wide = band.astype(np.uint16) << 8 | rgb[..., 0]

    def count(image, device):
        return gpuhist.histogram(image, device=device).counts

    def by(method, smooth):
        return partial(gpuhist.segment, k=K, method=method, smooth=smooth)

    return [
        ("count uint8", band, 1, count, plain.count),
        ("count uint16", wide, 2, count, plain.count),
        ("gray, smooth 3", band, 3, by("gray", 3), partial(plain.gray, k=K)),
        ("distance, smooth 3", rgb, 13, by("distance", 3), partial(plain.distance, k=K)),
        ("color", rgb, 7, by("color", None), partial(plain.color, k=K)),
        ("texture", rgb, 19, by("texture", None), partial(plain.texture, k=K)),
    ]


def _check_against_plain(name, ours, theirs):
    if name.startswith("count"):
        assert_array_equal(ours, theirs)
    elif name not in ("color", "texture"):  # in other spaces. Borders and FMA blur the rest.
        np.testing.assert_array_less((ours != theirs)[1:-1, 1:-1].mean(), 1e-4)


def resident(kit, photo, megapixels):
    side, plain, rows = round(1000 * megapixels**0.5), Plain(kit), {}
    for content in CONTENTS:
        rgb = _image(kit.xp, photo, side, content)
        copy_rate, on_host = _copy_rate(kit, rgb), kit.to_host(rgb)
        for name, image, moved, ours, theirs in _jobs(kit, plain, rgb):
            job = partial(ours, image, device=kit.device)
            seconds, result = _best(kit, job), kit.to_host(job())
            expected = ours(on_host if image is rgb else kit.to_host(image), device="cpu")
            _require_equal(result, expected, f"{name}, {content}")
            if content != "photo":
                rows[name][f"{content} over photo"] = seconds * 1000 / rows[name]["ms"]
                continue
            _check_against_plain(name, result, kit.to_host(theirs(image)))
            rate = moved * side**2 / seconds
            peer = _best(kit, partial(theirs, image), compiled=True)
            rows[name] = {
                "job": name,
                "ms": seconds * 1000,
                "Gpx/s": side**2 / seconds / 1e9,
                "GB/s": rate / 1e9,
                "% of a copy's": 100 * rate / copy_rate,
                "plain, ms": peer * 1000,
                "times faster": peer / seconds,
            }
    return Table(f"{megapixels:g} megapixels on the device", list(rows.values()))


def stack(kit, scene, count):
    images = kit.xp.asarray(np.array([one_band(scene.patch(0, i)) for i in range(count)]))
    plain, rows = Plain(kit), []
    looped = _best(kit, lambda: [plain.gray(image, K) for image in images])
    for solver in ("exact", "lloyd"):
        job = partial(gpuhist.segment_stack, k=K, smooth=3, solver=solver)
        _require_equal(kit.to_host(job(images)), job(kit.to_host(images), device="cpu"))
        seconds = _best(kit, partial(job, images))
        times = {"ms": seconds * 1000, "plain loop, ms": looped * 1000}
        rows.append({"solver": solver, **times, "times faster": looped / seconds})
    return Table(f"{count:,} images of 512 x 512, a model each", rows)


def _loops(kit, rgb):
    """Name, input, bytes a pixel that must move, and a call that takes a backend and that input."""
    wide = rgb.astype(np.uint16) << 4
    labels = kit.xp.ascontiguousarray(rgb[..., 1] // 52 + 1)
    center = (1500.3, 1700.1, 1400.7)

    def smooth(window, majority, backend, labels):
        out = backend.xp.empty(labels.shape, np.uint8)
        backend.smooth(labels, window, majority, 0, out, classes=K)
        return out

    def count_buckets(backend, values):
        table = backend.xp.zeros((1 << BUCKET_BITS, 3), np.uint64)
        backend.count_buckets(Block(values), 0, Probe(0).keys(), table)
        return table

    def square_range(backend, pixels):
        return backend.xp.asarray(backend.square_range(Block(pixels), center))

    def project(projection):
        return lambda backend, pixels: backend.project(pixels, projection)

    luma = Projection("affine", ((299.0, 587.0, 114.0),), Rounding((0.0,), 1000.0, 1.0, "uint16"))
    distance = Projection("norm", (center,), Rounding((0.0,), 4321.5))
    return [
        *((f"median {side}", labels, 2, partial(smooth, side, False)) for side in (3, 5, 21)),
        ("majority 5", labels, 2, partial(smooth, 5, True)),
        ("count_buckets float32", rgb[..., :1].astype(np.float32) / 7, 4, count_buckets),
        ("square_range uint16", wide, 6, square_range),
        ("texture keys", rgb, 6, lambda backend, pixels: backend.texture_keys(Block(pixels))),
        ("luma uint16", wide, 8, project(luma)),
        ("distance uint16", wide, 7, project(distance)),
    ]


def single_kernels(kit, photo, side):
    """Those that the whole jobs do not reach."""
    backend, cpu, rows = backends.load(kit.device), backends.load("cpu"), {}
    for content in ("photo", "flat"):
        rgb = _image(kit.xp, photo, side, content)
        copy_rate = _copy_rate(kit, rgb)
        for name, values, moved, call in _loops(kit, rgb):
            found, expected = call(backend, values), call(cpu, kit.to_host(values))
            _require_equal(kit.to_host(found), expected, f"{name}, {content}")
            rate = moved * side**2 / _best(kit, partial(call, backend, values))
            row = rows.setdefault(name, {"kernel": name})
            row[f"{content}, % of a copy's GB/s"] = 100 * rate / copy_rate
    return Table(f"{side:,} x {side:,}, single kernels", list(rows.values()))


def beside_cucim(kit, photo, side):
    from cucim.skimage.filters import threshold_multiotsu

    band = kit.xp.ascontiguousarray(_image(kit.xp, photo, side, "photo")[..., 1])
    ours = _best(kit, lambda: gpuhist.segment(band, 3))
    theirs = _best(kit, lambda: kit.xp.digitize(band, threshold_multiotsu(band, 3)))
    return Table("uint8, k=3", [{"ms": ours * 1000, "cuCIM, ms": theirs * 1000}])


def end_to_end(kit, scene, photo, side):
    """From host memory and from a file, in a process that has already started CUDA."""
    from benchmarks.floor import floor_seconds
    from benchmarks.mosaics import Bench

    image, rows = _image(np, photo, side, "photo"), []
    upload = _best(kit, lambda: kit.xp.asarray(image))
    with tempfile.TemporaryDirectory() as folder:
        source = Bench(scene, Path(folder), side, K, 1).stored("JPEG tiles")
        target = Path(folder, "map.tif")

        def of_file(**options):
            return gpuhist.segment_file(source, target, overwrite=True, **options).counts

        for kind, job in (("host array", partial(gpuhist.segment, image)), ("file", of_file)):
            for method in ("gray", "distance", "color", "texture"):
                row, run = {"input": kind, "method": method}, partial(job, method=method, smooth=3)
                expected = run(device="cpu")
                for device in ("cpu", kit.device, "auto"):
                    _require_equal(run(device=device), expected)
                    row[f"{device}, s"] = call_seconds(partial(run, device=device), 2, 0)
                limit = floor_seconds(source, target, 1) if kind == "file" else upload
                rows.append(row | {"one upload, or the codecs, s": limit})
    return Table(f"{side:,} x {side:,} RGB, end to end", rows)


def tables(kit, megapixels, images, side):
    """The most useful first. One that fails does not cost the rest."""
    scene = Patchwork([], seed=0)
    photo = scene.image(min(side, 4096))
    first, *others = (partial(resident, kit, photo, size) for size in megapixels)
    planned = [first, partial(end_to_end, kit, scene, photo, side)]
    planned += [partial(stack, kit, scene, images), partial(single_kernels, kit, photo, side)]
    if importlib.util.find_spec("cucim"):
        planned.append(partial(beside_cucim, kit, photo, side))
    planned += others
    failures = []
    for measure in planned:
        try:
            yield measure()
        except Exception as error:
            traceback.print_exc()  # now, in case time runs out
            failures.append(error)
    if failures:
        raise ExceptionGroup("some tables failed", failures)


@click.command()
@click.option("--megapixels", type=float, multiple=True, default=(1000, 16, 1))
@click.option("--images", default=1000)
@click.option("--side", default=16384, help="Of the end-to-end input.")
@click.option("--json", type=Path, help="Also write the results here.")
def main(megapixels, images, side, json):
    if reason := backends.why_no_cuda():
        raise SystemExit(f"No GPU: {reason}")
    from gpuhist.backends.cuda.device import names

    publish(tables(cuda_toolkit(), megapixels, images, side), json, gpu=names()[0])


if __name__ == "__main__":
    main()
