"""Score each method against labelled images, beside scikit-learn's k-means."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.ndimage import median_filter
from sklearn.cluster import KMeans

import gpuhist
from benchmarks.tables import Table, publish
from gpuhist.backends import cpu
from gpuhist.core.settings import Settings
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.opening import open_image
from gpuhist.methods.base import color_or_data_bands
from gpuhist.solvers import color

ITERATIONS = 50
METHODS = {
    "color": {"method": "color"},
    "color, space rgb": {"method": "color", "space": "rgb"},
    **{name: {"method": name} for name in ("gray", "distance", "pca", "exg")},
}


def pairs(folder, images, masks):
    """Files pair up where the first `*` of the two patterns stands for the same text."""

    def by_name(pattern):
        expression = re.escape(pattern).replace(r"\*", "(.*)")
        paths = {path.relative_to(folder).as_posix(): path for path in folder.glob(pattern)}
        return {re.fullmatch(expression, name)[1]: path for name, path in paths.items()}

    found, truths = by_name(images), by_name(masks)
    return {name: (found[name], truths[name]) for name in sorted(found.keys() & truths.keys())}


def read(path):
    source = open_image(str(path.resolve()), Settings())
    with source.open(Selection(color_or_data_bands(source.raster.roles))) as reader:
        return reader(source.raster.window).pixels


def class_numbers(mask, ignore):
    """From 1, in the order of the values or hex codes; 0 where ignored."""
    codes = mask @ (1 << 16, 1 << 8, 1) if mask.shape[2] == 3 else mask[..., 0]
    ignored = np.isin(codes, [int(w[1:], 16) if w.startswith("#") else int(w) for w in ignore])
    return np.uint8(1 + np.searchsorted(np.unique(codes[~ignored]), codes)) * ~ignored


def class_means(values, truth):
    return np.array([values[truth == label].mean(axis=0) for label in range(1, truth.max() + 1)])


def seeded(image, truth, options):
    """Lloyd's loop from the true classes' means. Each class gets the number of its seed."""
    model = gpuhist.fit(image, int(truth.max()), **options)
    scale = model.binning.scale
    used = image[..., np.subtract(options["bands"], 1)].copy() if "bands" in options else image
    values = cpu.project(used, scale.projection) if scale.projection else used
    seeds = class_means(values, truth)
    if scale.bins:
        model = gpuhist.fit(model.histogram, init=seeds[:, 0], max_iter=ITERATIONS)
        return np.uint8(1 + np.argsort(seeds[:, 0]))[model.predict(image) - 1]
    # `fit` would renumber colour classes by lightness, and so lose their seeds.
    cloud = color.Cloud(cpu.embed(model.histogram.values, model.space), model.histogram.counts)
    starts = cpu.embed(np.uint8(seeds.round()), model.space).T.astype(np.int32, order="C")
    return replace(model, points=color.refine(cloud, starts, ITERATIONS)[0]).predict(image)


def by_sklearn(image, k, **options):
    points = np.float32(image).reshape(-1, image.shape[2])
    labels = KMeans(k, random_state=0, **options).fit_predict(points)
    return np.uint8(labels + 1).reshape(image.shape[:2])


def papers_protocol(image, truth, methods):
    k = int(truth.max())
    maps = {name: seeded(image, truth, options) for name, options in methods.items()}
    maps["scikit-learn"] = by_sklearn(image, k, init=class_means(image, truth), max_iter=ITERATIONS)
    maps = {name: median_filter(labels, 3) for name, labels in maps.items()}
    maps["random"] = np.random.default_rng(0).integers(1, k + 1, truth.shape, np.uint8)
    maps["constant"] = np.full(truth.shape, round(truth[truth > 0].mean()), np.uint8)
    return {name: gpuhist.evaluate(labels, truth, ignore=0).psnr for name, labels in maps.items()}


def unsupervised(image, truth, methods):
    k = int(truth.max())
    maps = {name: gpuhist.segment(image, k, smooth=3, **given) for name, given in methods.items()}
    maps["scikit-learn"] = np.empty(truth.shape, np.uint8)
    cpu.smooth(by_sklearn(image, k, n_init=10), 3, True, 0, maps["scikit-learn"])  # the same vote
    return {name: gpuhist.evaluate(labels, truth, ignore=0) for name, labels in maps.items()}


def measure(paired, ignore, methods):
    rows, scores = [], defaultdict(list)
    for name, (image_path, mask_path) in paired.items():
        image, truth = read(image_path), class_numbers(read(mask_path), ignore)
        if truth.max() < 2:  # every method would be perfect
            typer.echo(f"{name} is left out: its truth has fewer than two classes", err=True)
            continue
        rows.append(
            {"image": name, "k": int(truth.max()), **papers_protocol(image, truth, methods)}
        )
        for method, found in unsupervised(image, truth, methods).items():
            scores[method].append(found)
    if not rows:
        raise typer.BadParameter("no image is left to score")
    count = len(rows)
    means = {name: np.mean([row[name] for row in rows]) for name in list(rows[0])[2:]}
    yield Table("PSNR in dB, started from the truth", [*rows, {"image": "mean", **means}])

    def mean_scores(found):
        names = "ari", "nmi", "accuracy", "mean_iou"
        return {name: np.mean([getattr(one, name) for one in found]) for name in names}

    rows = [{"method": method, **mean_scores(found)} for method, found in scores.items()]
    yield Table(f"Unsupervised, mean of {count} images", rows)


def main(
    folder: Path,
    images: Annotated[str, typer.Option(help="A pattern within the folder.")] = "*_image.*",
    masks: Annotated[str, typer.Option(help="Its first * matches the image's.")] = "*_mask.*",
    ignore: Annotated[list[str] | None, typer.Option(help="A true value or #rrggbb.")] = None,
    ndvi: Annotated[tuple[int, int] | None, typer.Option(help="Infrared and red bands.")] = None,
    json: Path | None = None,
):
    if not (paired := pairs(folder, images, masks)):
        raise typer.BadParameter(f"{folder} holds no pairs of {images} and {masks}")
    methods = METHODS | ({"ndvi": {"method": "ndvi", "bands": ndvi}} if ndvi else {})
    publish(measure(paired, ignore or (), methods), json)


if __name__ == "__main__":
    typer.run(main)
