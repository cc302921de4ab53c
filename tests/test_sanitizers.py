"""Every kernel on real CPU threads, under AddressSanitizer and ThreadSanitizer."""

from functools import partial

import numpy as np
import pytest

from tests import test_backends as checks
from tests.conftest import HAS_GPU, Device
from tests.emulation import arrays, kernels, sanitizers
from tests.test_cuda_build import kernel_names

pytestmark = pytest.mark.skipif(HAS_GPU, reason="on a GPU, compute-sanitizer does this")

# Shape, offset and seed. The first is large enough for two blocks, and its last run is unaligned
# and ends with the array. The second leaves a part of a run over in every row.
WHOLE_RUNS, RAGGED = ((130, 512), 3, 1), ((37, 531), 0, 2)
CASES = {"address": [WHOLE_RUNS, RAGGED], "thread": [WHOLE_RUNS]}


def drawn(test, **fixed):
    """A property test, as a plain function of the device and the case."""
    return partial(test.hypothesis.inner_test, **fixed)


def assign(device, case):
    drawn(checks.test_assign)(device, size=4099, k=5, seed=case[2])


def lloyd(device, case):
    counts = np.zeros((2, 256), np.int64)
    counts[:, [0, 2, 200, 255]] = 1
    centers, history = device.put(np.zeros((2, 2))), device.put(np.zeros((2, 9)))
    device.backend.lloyd(device.put(counts), 0, centers, False, history)
    assert device.get(centers).tolist() == [[1, 227.5]] * 2


def wide_moments(device, case):
    checks.test_moments_of_many_bands(device, "int16", bands=70, products=True)


cuts = partial(drawn, checks.test_cuts_and_median_of_a_stack)
# Under the name of a kernel that it launches.
WORK = {
    "assign": assign,
    "count_bytes": drawn(checks.test_count_levels_of_a_stack, dtype="uint8", masked=True),
    "count_colors": drawn(checks.test_count_colors, masked=False, expected=(100, True)),
    "count_slices": drawn(checks.test_count_bins_clamps, dtype="float32", size=100),
    "label": cuts(dtype="int16", masked=True, window=5, k=12),
    "label_3x3": cuts(dtype="uint8", masked=True, window=3, k=5),
    "label_3x3 of colours": drawn(checks.test_colors_and_majority, space="lab", window=3),
    "lloyd": lloyd,
    "moments and square_range": drawn(
        checks.test_moments_and_range, dtype="uint8", bands=3, masked=True
    ),
    "project": drawn(checks.test_project, kind="affine", dtype="uint16", bands=3),
    "smooth": drawn(checks.test_smooth, window=21, majority=True, k=9, lowest=0),
    "texture_keys": drawn(checks.test_texture_keys, masked=True),
    "label of keys": drawn(checks.test_scores, space="texture", terms=14, window=1),
    "count_buckets": drawn(checks.test_count_buckets, dtype="float32", bands=1),
    "wide_moments": wide_moments,
}


def test_no_kernel_is_left_out():
    assert set(kernel_names()) <= {word for name in WORK for word in name.split()}


@pytest.mark.parametrize("sanitizer", CASES)
@pytest.mark.parametrize("name", WORK)
def test_right_results_and_no_finding(name, sanitizer, monkeypatch):
    monkeypatch.setattr(kernels, "launch", partial(sanitizers.launch, sanitizer))
    arrays.events.clear()
    for case in CASES[sanitizer]:
        WORK[name](Device("cuda"), case=case)
    assert set(name.split()) & set(kernel_names()) <= set(arrays.events)


FAULTS = {
    "a whole word read at the end of a run": (
        "address",
        "i + 1 < 4 * run.QUADS ? ((const u32*)aligned)[i + 1] : ends.words[0]",
        "((const u32*)aligned)[i + 1]",
    ),
    "a plain add within a block": (
        "thread",
        "atomicAdd(column + 32 * level_of(*value), 1u)",
        "column[32 * level_of(*value)]++",
    ),
    "a plain add between blocks": (
        "thread",
        "atomicAdd((u64*)counts + 256 * image + level, total)",
        "counts[256 * image + level] += total",
    ),
    "a missing barrier": ("thread", "counters[i] = 0;\n    __syncthreads();", "counters[i] = 0;"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, monkeypatch):
    sanitizer, right, wrong = FAULTS[fault]

    def launch_faulty(kernel, shape, arguments):
        assert right in kernel.code
        faulty = kernels.RawKernel(kernel.code.replace(right, wrong), kernel.name, kernel.options)
        sanitizers.launch(sanitizer, faulty, shape, arguments)

    monkeypatch.setattr(kernels, "launch", launch_faulty)
    report = {"address": "AddressSanitizer: heap-buffer-overflow", "thread": "data race"}
    with pytest.raises(sanitizers.Finding, match=report[sanitizer]):
        WORK["count_bytes"](Device("cuda"), case=WHOLE_RUNS)
