"""The manual's copy of the first paper's table, against the image's counts."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuhist

PAGE = Path(__file__).parents[1] / "docs" / "papers.md"


@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_each_row_of_the_table(shared, k):
    row = re.search(rf"^\| {k} \| (.*)% \|$", PAGE.read_text(), re.MULTILINE)[1]
    paper, stepped, exact, extra = (np.array(cell.split(","), float) for cell in row.split("|"))
    counts, levels = np.loadtxt(shared / "lena_histogram.txt"), np.arange(256)
    classes = np.searchsorted(paper - 1, levels)
    means = np.bincount(classes, counts * levels) / np.bincount(classes, counts)
    histogram = gpuhist.Histogram.from_counts(counts)
    best = gpuhist.fit(histogram, k)

    assert_allclose((means[1:] + means[:-1]) / 2 + 1, stepped, atol=0.0051)
    assert_allclose(stepped, paper, atol=0.031)
    assert_allclose(best.thresholds + 1, exact, atol=0.0051)
    error = counts @ (levels - means[classes]) ** 2
    assert_allclose(100 * (error / best.inertia - 1), extra, atol=0.0051)
    assert (len(gpuhist.fit(histogram, init=means).history) == 1) == (k in (2, 5))
