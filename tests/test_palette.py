"""Class colours, judged by scikit-image's CIELAB."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from gpuhist.engine.classifiers import Thresholds
from gpuhist.engine.labeller import Labeller
from gpuhist.results import palette

MURKY = np.uint8([(0x49, 0x40, 0x42), (0x54, 0x5A, 0x39), (240, 240, 250)])


def least_gap(colors):
    return pdist(rgb2lab(colors)).min()


def test_only_colors_that_look_alike_move_and_not_far():
    colors = palette.chosen(MURKY, 3, None)
    assert least_gap(MURKY) < 25 < 31 < least_gap(colors)
    assert np.linalg.norm(rgb2lab(colors) - rgb2lab(MURKY), axis=1).max() < 12
    assert_array_equal(colors[2], MURKY[2])
    assert_array_equal(palette.chosen(colors, 3, None), colors)
    assert_array_equal(palette.chosen(MURKY, 3, "mean"), MURKY)


@pytest.mark.parametrize(("k", "gap"), [(2, 31), (5, 31), (11, 31), (40, 20), (255, 10.5)])
def test_any_classes_are_told_apart(k, gap):
    murky = np.random.default_rng(k).integers(60, 110, (k, 3), np.uint8)
    for means in (None, murky, murky * 0, murky | 255):
        assert least_gap(palette.chosen(means, k, None)) > gap
    distinct = palette.chosen(murky, k, "distinct")
    assert least_gap(distinct) > gap
    assert_array_equal(distinct, palette.chosen(None, 255, "distinct")[:k])


@pytest.mark.parametrize("k", [2, 3, 4, 5, 6])
def test_classes_without_color_go_from_dark_to_light(k):
    assert (np.diff(rgb2lab(palette.chosen(None, k, None))[:, 0]) > 0).all()


@pytest.mark.parametrize("name", [None, "mean", "distinct"])
def test_a_legends_colors_stay(name):
    colors = palette.chosen(MURKY, 3, name, {1: (70, 60, 60), 2: (70, 60, 61)})
    assert colors[1:].tolist() == [[70, 60, 60], [70, 60, 61]]
    assert name or least_gap(colors[:2]) > 31


def test_means_of_common_rare_and_unseen_classes():
    random = np.random.default_rng(0)
    classes = random.choice(np.uint8([3, 200]), (400, 400))
    classes[1, :5] = 9
    image = random.integers(0, 50, (400, 400, 3), np.uint8) + classes[..., None]
    preview = SimpleNamespace(colors=image, used=classes[..., None], valid=image[..., 0] != 20)
    labeller = Labeller(None, Thresholds((5, 20, 100)), labels=(3, 9, 50, 200))
    means = palette.mean_colors([preview], labeller, labeller.labels)
    wanted = [image[(classes == label) & preview.valid].mean(axis=0) for label in (3, 9, 200)]
    assert_allclose(means[[0, 1, 3]], wanted, atol=0.5)
    assert_allclose(means[2], np.mean(wanted[1:], axis=0), atol=0.5)
