"""Halos from a stream of blocks, and the runners."""

import operator
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuhist.core.blocks import Block, Window
from gpuhist.engine.reading import with_halos
from gpuhist.engine.runners.base import ignore, tree
from gpuhist.engine.runners.processes import ProcessRunner
from gpuhist.engine.runners.threads import ThreadRunner

SIDES = st.integers(1, 14)


@given(SIDES, SIDES, SIDES, SIDES, st.integers(0, 19), st.integers(0, 19), st.integers(1, 9))
def test_each_pixel_comes_once_with_its_whole_halo(rows, columns, height, width, top, left, halo):
    values = np.arange(400).reshape(20, 20, 1)
    image = Block(values, values[..., 0] % 7 > 0)
    window = Window(top, left, top + height, left + width) & image.window
    around, covered = window.grown(halo) & image.window, np.zeros((20, 20), int)
    blocks = (image.within(part) for part in around.split(rows, columns))
    for block, own in with_halos(blocks, around, window, halo):
        needed = own.grown(halo) & image.window
        assert (needed & block.window) == needed
        for found, expected in zip(block, image.within(block.window), strict=True):
            assert_array_equal(found, expected)
        covered[own.slices] += 1
    assert covered.sum() == covered[window.slices].astype(bool).sum() == window.size


class Nested(tuple):
    """Shows the order in which it was added."""

    def __add__(self, other):
        return Nested((self, other))


@pytest.mark.parametrize("runner", [ThreadRunner(1), ThreadRunner(4), ProcessRunner(2)])
def test_every_runner_adds_in_one_tree_whatever_finishes_first(runner, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)  # noqa: PTH109

    def work(window, channel):
        time.sleep(window.top % 3 / 100)
        return Nested((window.top,))

    windows = Window(0, 0, 11, 1).split(1, 1)
    expected = tree([Nested((top,)) for top in range(11)], operator.add)
    assert runner.total(work, windows, ignore) == expected


def test_a_failure_stops_the_other_threads_and_is_raised():
    begun = []

    def work(number, channel):
        begun.append(number)
        if number == 1:
            raise KeyError(number)
        assert channel.stop.wait(30)
        channel.check()

    with pytest.raises(KeyError):
        ThreadRunner(2).stream(work, range(9))
    assert sorted(begun) == [0, 1]


def test_ctrl_c_while_a_thread_starts_lets_the_process_end():
    script = """
import threading
from gpuhist.engine.runners.threads import ThreadRunner
start = threading.Thread.start
def interrupted(thread):
    start(thread)
    raise KeyboardInterrupt
threading.Thread.start = interrupted
try:
    ThreadRunner(2).stream(lambda item, channel: None, range(2))
except KeyboardInterrupt:
    threading.Thread.start = start
    print(ThreadRunner(2).total(lambda item, channel: item, range(4)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stdout.strip() == b"6"
