"""Calls on arrays in memory, after a first call that loads what they need."""

from functools import partial

import ckwrap
import cv2
import dask.array
import faiss
import numpy as np
from skimage.filters import threshold_multiotsu
from sklearn.cluster import KMeans

import gpuhist
from benchmarks import recipes
from benchmarks.peers import lazy_labels
from benchmarks.scenes import heights, one_band, widened
from benchmarks.tables import Table
from benchmarks.timing import call_seconds


def _by_recipe(image, k, method):
    return recipes.RECIPES[method](lambda function: [function(image)], k)(image)


def _by_skimage(image, k):
    return np.digitize(image, threshold_multiotsu(image, k))


def _by_faiss(image, k):
    points = np.float32(image).reshape(-1, image.shape[2])
    means = faiss.Kmeans(image.shape[2], k)  # which fits on 256 points for each class
    means.train(points)
    return means.assign(points)[1]


def _with_bands(rgb, count):
    turned = [rgb, rgb[::-1], rgb[:, ::-1], rgb[::-1, ::-1], rgb.swapaxes(0, 1)]
    return widened(np.ascontiguousarray(np.dstack(turned)[..., :count]))


def _by_sklearn(image, k):
    return KMeans(k, n_init=1, random_state=0).fit_predict(np.float32(image).reshape(-1, 3))


def _by_wide_table(levels, k):
    counts = cv2.calcHist([levels], [0], None, [1 << 16], [0, 1 << 16]).ravel()
    return recipes.class_of_level(recipes.optimal_cuts(counts, k), 1 << 16).take(levels)


def _by_binning(values, k):
    return _by_wide_table(cv2.normalize(values, None, 0, 65535, cv2.NORM_MINMAX, cv2.CV_16U), k)


def _by_ratio(image, k, above, below):
    sums = cv2.transform(np.float32(image), np.float32([above, below]))
    return _by_binning(cv2.divide(sums[..., 0], np.maximum(sums[..., 1], 1)), k)


def _by_pca(image, k):
    points = np.float32(image).reshape(-1, 3)
    axis = np.linalg.eigh(points.T @ points - len(points) * np.outer(*[points.mean(0)] * 2))[1][
        :, 2
    ]
    return _by_binning((points @ axis).reshape(image.shape[:2]), k)


def _row(bench, job, ours, peer_name, peer):
    ours()
    mine, theirs = (call_seconds(call, bench.repeats) * 1000 for call in (ours, peer))
    times = {"gpuhist, ms": mine, "peer, ms": theirs, "times faster": theirs / mine}
    return {"job": job, "peer": peer_name, **times}


def _rows(bench, rgb, everything):
    k, band = bench.k, one_band(rgb)
    exg = partial(_by_ratio, above=(-1, 2, -1), below=(1, 1, 1))
    ndvi = partial(_by_ratio, above=(-1, 1, 0), below=(1, 1, 0))
    faiss_peer = "faiss, on a sample", _by_faiss
    jobs = [
        ("uint8", band, {}, "OpenCV", partial(_by_recipe, method="gray")),
        ("RGB", rgb, {"method": "gray"}, "OpenCV", partial(_by_recipe, method="gray")),
        ("RGB", rgb, {"method": "distance"}, "OpenCV", partial(_by_recipe, method="distance")),
        ("RGB", rgb, {}, *faiss_peer),
        ("RGB", rgb, {}, "scikit-learn", _by_sklearn),
    ]
    if everything:
        jobs += [
            ("uint8", band, {"k": 3}, "scikit-image", _by_skimage),
            ("uint16", widened(band), {}, "OpenCV", _by_wide_table),
            ("float32", heights(rgb), {}, "OpenCV", _by_binning),
            ("RGB", rgb, {"method": "pca"}, "NumPy, OpenCV", _by_pca),
            ("RGB", rgb, {"method": "exg"}, "OpenCV", exg),
            ("RGB", rgb, {"method": "ndvi", "bands": (2, 1)}, "OpenCV", ndvi),
            ("16-bit RGB", widened(rgb), {}, *faiss_peer),
            *((f"{n} x uint16", _with_bands(rgb, n), {}, *faiss_peer) for n in (6, 13)),
        ]
    for kind, image, options, peer_name, peer in jobs:
        options = {"k": k, "method": "gray" if image.ndim == 2 else "color", **options}
        job = f"{len(image)}² {kind}, {options['method']}, k={options['k']}"
        ours = partial(gpuhist.segment, image, **options)
        yield _row(bench, job, ours, peer_name, partial(peer, image, options["k"]))


def arrays(bench):
    large, small = (bench.scene.image(max(64, bench.size // part)) for part in (4, 32))
    rows = [*_rows(bench, large, True), *_rows(bench, small, False)]

    levels = np.arange(4 * bench.size)
    waves = 1000 + 900 * np.sin(levels / 3000) * np.cos(levels / 700)
    counts = 1 + np.random.default_rng(0).poisson(waves)
    ours = partial(gpuhist.fit, gpuhist.Histogram.from_counts(counts), 16)
    theirs = partial(ckwrap.ckmeans, levels * 1.0, 16, weights=counts * 1.0)
    rows.append(_row(bench, f"exact, {len(levels):,} bins, k=16", ours, "Ckmeans.1d.dp", theirs))

    stack = np.array([one_band(bench.scene.patch(1, i)) for i in range(max(2, bench.size // 64))])
    rows.append(
        _row(
            bench,
            f"stack of {len(stack)} 512² uint8, gray",
            lambda: gpuhist.segment_stack(stack, bench.k),
            "OpenCV",
            lambda: [_by_recipe(image, bench.k, "gray") for image in stack],
        )
    )
    return Table("Arrays in memory", rows)


def lazy(bench):
    image, rows = dask.array.from_array(bench.scene.image(bench.size // 2), (2048, 2048, 3)), []
    for method in ("gray", "distance"):
        rows.append(
            _row(
                bench,
                f"{len(image)}² RGB, {method}, k=4, smooth=3",
                lambda m=method: gpuhist.segment(image, 4, method=m, smooth=3).compute(),
                "scikit-image, dask-image",
                lambda m=method: lazy_labels(image, m, 4).compute(),
            )
        )
    return Table("Dask arrays", rows)
