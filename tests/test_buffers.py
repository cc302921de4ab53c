"""Memory that a task uses again."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuhist.core import buffers

SHAPE = (1024, 1024)


def test_memory_is_used_again_only_once_every_view_is_gone():
    with buffers.reusing():
        first = buffers.empty(SHAPE, np.uint16)
        first[:] = 7
        address, view = first.ctypes.data, first.T[5:].view(np.int16).data
        del first
        second = buffers.empty(SHAPE, np.uint16)
        second[:] = 9
        assert (np.asarray(view) == 7).all()
        del view
        third = buffers.empty((2040, 1024), np.uint8)
        assert (third.ctypes.data, third.shape, third.dtype) == (address, (2040, 1024), np.uint8)


def test_live_arrays_never_overlap():
    def churn(seed):
        random, live = np.random.default_rng(seed), {}
        with buffers.reusing():
            for turn in range(60):
                rows = random.choice([500, 512, 513, 1024, 2048])
                live[place := random.integers(5)] = buffers.empty((rows, 2100), np.uint8), turn
                live[place][0][:] = turn
                assert all((array == value).all() for array, value in live.values())

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(churn, range(4)))


def test_an_array_that_outlives_its_task_holds_only_its_own_memory():
    with buffers.reusing():
        arrays = [buffers.empty(SHAPE, np.uint8) for _ in range(4)]
        owners = [weakref.ref(array.base.base.obj) for array in arrays]
        del arrays[2:]
        assert all(owner() is not None for owner in owners)
    del arrays[1]
    assert [owner() is not None for owner in owners] == [True, False, False, False]
