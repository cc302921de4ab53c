"""Score each method against labelled images, beside scikit-learn's k-means and random forest."""

import re
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from scipy.ndimage import binary_erosion, median_filter
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier

import gpuhist
from benchmarks.tables import Table, publish
from gpuhist.backends import cpu
from gpuhist.core.blocks import Window
from gpuhist.core.settings import Settings
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.opening import open_image
from gpuhist.methods.base import color_or_data_bands
from gpuhist.solvers import color
from gpuhist.solvers.clouds import Cloud

ITERATIONS = 50
PATCHES, PATCH_SIDE, DRAWS = 5, 9, 5  # of samples for each class, and how often they are drawn
BASELINE, FOREST = "color, solver lloyd", "random forest"
SCORES = "ari", "nmi", "accuracy", "mean_iou"
METHODS = {
    "color": {"method": "color"},
    "color, space lab": {"method": "color", "space": "lab"},
    "texture": {"method": "texture"},
    BASELINE: {"method": "color", "solver": "lloyd"},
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
    scale = model._binning.scale
    used = image[..., np.subtract(options["bands"], 1)].copy() if "bands" in options else image
    values = cpu.project(used, scale.projection) if scale.projection else used
    seeds = class_means(values, truth)
    if scale.bins:
        model = gpuhist.fit(model.histogram, init=seeds[:, 0], max_iter=ITERATIONS)
        return np.uint8(1 + np.argsort(seeds[:, 0]))[model.predict(image) - 1]
    # `fit` would renumber colour classes by lightness, and so lose their seeds.
    starts = cpu.embed(np.uint8(seeds.round()), "lab").T.astype(np.int32, order="C")
    colors = Cloud(cpu.embed(model.histogram.values, "lab"), model.histogram.counts)
    pixels = Cloud(cpu.embed(values.reshape(-1, 3), "lab"), truth.ravel())
    classes = color.classify(pixels, color.refine(colors, starts, ITERATIONS)[0])[0]
    return np.uint8(1 + classes).reshape(truth.shape)


def by_sklearn(image, k, **options):
    points = np.float32(image).reshape(-1, image.shape[2])
    labels = KMeans(k, random_state=0, **options).fit_predict(points)
    return np.uint8(labels + 1).reshape(image.shape[:2])


def papers_protocol(image, truth, methods):
    k = int(truth.max())
    maps = {
        name: seeded(image, truth, options)
        for name, options in methods.items()
        if name == BASELINE or options["method"] not in ("color", "texture")
    }
    maps["scikit-learn"] = by_sklearn(image, k, init=class_means(image, truth), max_iter=ITERATIONS)
    maps = {name: median_filter(labels, 3) for name, labels in maps.items()}
    maps["random"] = np.random.default_rng(0).integers(1, k + 1, truth.shape, np.uint8)
    maps["constant"] = np.full(truth.shape, round(truth[truth > 0].mean()), np.uint8)
    return {name: gpuhist.evaluate(labels, truth, ignore=0).psnr for name, labels in maps.items()}


def voted(labels):
    """The vote that `smooth=3` takes."""
    out = np.empty(labels.shape, np.uint8)
    cpu.smooth(labels, 3, True, 0, out)
    return out


def unsupervised(image, truth, methods):
    k = int(truth.max())
    maps = {name: gpuhist.segment(image, k, smooth=3, **given) for name, given in methods.items()}
    maps["scikit-learn"] = voted(by_sklearn(image, k, n_init=10))
    return {name: scores_of(labels, truth) for name, labels in maps.items()}


def drawn_samples(truth):
    """For each draw, the truth in a few patches of each class, and 0 elsewhere. Patches lie inside
    their class; where none fits, they are cut to it."""
    chance, radius = np.random.default_rng(0), PATCH_SIDE // 2
    draws = np.zeros((DRAWS, *truth.shape), np.uint8)
    for label in range(1, truth.max() + 1):
        own = truth == label
        inner = binary_erosion(own, np.ones((3, 3)), iterations=radius)
        places = np.argwhere(inner if inner.any() else own)
        for samples in draws:
            for y, x in chance.choice(places, PATCHES):
                patch = Window(y, x, y + 1, x + 1).grown(radius) & Window(0, 0, *truth.shape)
                samples[patch.slices][own[patch.slices]] = label
    return draws


def by_forest(image, samples):
    forest = RandomForestClassifier(random_state=0).fit(image[samples > 0], samples[samples > 0])
    rows = image.reshape(-1, image.shape[2])
    whole_pixels = rows.view(f"V{rows[0].nbytes}").ravel()  # each is classified only once
    _, firsts, places = np.unique(whole_pixels, return_index=True, return_inverse=True)
    return forest.predict(rows[firsts])[places].reshape(samples.shape)


def trained(image, truth):
    found = defaultdict(list)
    for samples in drawn_samples(truth):
        for method in ("color", "texture"):
            labels = gpuhist.segment(image, method=method, train=samples, smooth=3)
            found[method].append(scores_of(labels, truth, match="none"))
        found[FOREST].append(scores_of(voted(by_forest(image, samples)), truth, match="none"))
    return {name: np.mean(scores, axis=0) for name, scores in found.items()}


def scores_of(labels, truth, match="one"):
    found = gpuhist.evaluate(labels, truth, ignore=0, match=match)
    return [getattr(found, name) for name in SCORES]


def compared(title, by_image, baseline):
    """Mean scores, and the number of images on which each method is behind the baseline."""
    rows, theirs = [], np.array([scores[baseline] for scores in by_image])
    for method in by_image[0]:
        own = np.array([scores[method] for scores in by_image])
        worse = dict(zip(SCORES, (own < theirs).sum(axis=0).tolist(), strict=True))
        means = dict(zip(SCORES, own.mean(axis=0), strict=True))
        counts = {f"worse in {name}": worse[name] for name in ("ari", "mean_iou")}
        rows.append({"method": method, **means, **counts})
    return Table(f"{title}, mean of {len(by_image)} images; worse is than {baseline}", rows)


def measure(paired, ignore, methods):
    rows, unaided, sampled = [], [], []
    for name, (image_path, mask_path) in paired.items():
        image, truth = read(image_path), class_numbers(read(mask_path), ignore)
        if truth.max() < 2:  # every method would be perfect
            click.echo(f"{name} is left out: its truth has fewer than two classes", err=True)
            continue
        rows.append(
            {"image": name, "k": int(truth.max()), **papers_protocol(image, truth, methods)}
        )
        unaided.append(unsupervised(image, truth, methods))
        sampled.append(trained(image, truth))
    if not rows:
        raise click.BadParameter("no image is left to score")
    means = {name: np.mean([row[name] for row in rows]) for name in list(rows[0])[2:]}
    yield Table("PSNR in dB, started from the truth", [*rows, {"image": "mean", **means}])
    yield compared("Unsupervised", unaided, BASELINE)
    yield compared("Trained", sampled, FOREST)


@click.command()
@click.argument("folder", type=Path)
@click.option("--images", default="*_image.*", help="A pattern within the folder.")
@click.option("--masks", default="*_mask.*", help="Its first * matches the image's.")
@click.option("--ignore", multiple=True, help="A true value or #rrggbb.")
@click.option("--ndvi", type=(int, int), help="Infrared and red bands.")
@click.option("--json", type=Path, help="Also write the results here.")
def main(folder, images, masks, ignore, ndvi, json):
    if not (paired := pairs(folder, images, masks)):
        raise click.BadParameter(f"{folder} holds no pairs of {images} and {masks}")
    methods = METHODS | ({"ndvi": {"method": "ndvi", "bands": ndvi}} if ndvi else {})
    publish(measure(paired, ignore, methods), json)


if __name__ == "__main__":
    main()
