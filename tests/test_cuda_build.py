"""Every kernel compiles with NVRTC, for old and new cards, into the code that it was meant to."""

import re
from functools import cache
from importlib import resources

import numpy as np
import pytest
from cuda.bindings import nvrtc

from gpuhist.backends import cuda
from gpuhist.backends.cuda import device
from gpuhist.core.blocks import Block
from gpuhist.core.rules import Bins, Cuts, Lookup, Nearest, Projection, Rounding, Scores
from tests.emulation import arrays, kernels

xp = cuda.xp
TYPES = [
    ("uint8", 3, False),
    ("uint8", 4, True),
    ("int16", 3, True),
    ("float32", 1, True),
    ("float64", 16, False),
]


def launch_everything():
    for dtype, bands, masked in TYPES:
        valid = xp.ones((4, 16), bool) if masked else None
        block, band = (Block(xp.zeros((4, 16, n), dtype), valid) for n in (bands, 1))
        out, ones = xp.zeros((4, 16), np.uint8), (1.0,) * bands
        cuda.count_bins(band, Bins(0, 1, 9), xp.zeros(9, np.int64))
        cuda.count_buckets(block, 0, (0, 1, 0), xp.zeros((2, 3), np.uint64))
        cuda.square_range(block, ones)
        cuda.moments(block, np.zeros(bands), masked)
        cuda.project(block.pixels, Projection("norm", (ones,), Rounding((0.0,), 1.0)))
        cuda.project(block.pixels, Projection("ratio", (ones, ones)))
        for outputs in (1, 3):
            cuda.project(
                block.pixels,
                Projection("affine", (ones,) * outputs, Rounding((0.0,) * outputs, 1.0)),
            )
        if dtype[0] != "f":
            mean = Rounding((0.0,), bands, 1.0, dtype)
            cuda.project(block.pixels, Projection("affine", (ones,), mean))
            cuda.count_levels(band, xp.zeros((1, 256**band.pixels.itemsize), np.int64))
        for window, k in [(1, 5), (3, 5), (3, 9), (5, 5), (21, 9)]:
            cuda.label(band, Cuts(xp.zeros((1, k - 1))), window, False, 0, out)
    rgb, centers = Block(xp.zeros((4, 16, 3), np.uint8)), xp.zeros((2, 3), np.int32)
    cuda.color_counter(64, correlated=True).add(rgb)
    for rule in (Nearest("lab", centers), Nearest("rgb", centers), Lookup(xp.zeros(1, np.uint8))):
        for window in (1, 3, 5, 255):
            cuda.label(rgb, rule, window, True, 0, out)
    for space, terms, window in [("opponent", 3, 3), ("texture", 4, 1), ("texture", 14, 3)]:
        rule = Scores(space, xp.zeros((2, 2 + terms), np.int64))
        cuda.label(rgb, rule, window, True, 0, out)
    cuda.texture_keys(rgb)
    cuda.texture_keys(Block(rgb.pixels, xp.ones((4, 16), bool)))
    cuda.smooth(out, 3, False, 0, out.copy())
    cuda.smooth(out, 3, False, 0, out.copy(), classes=5)
    cuda.moments(Block(xp.zeros((4, 16, 1030), np.float32)), np.zeros(1030), True)
    many, point = xp.zeros((4, 16, 16), np.uint16), (0.5,) * 16
    cuda.square_range(Block(many), point)
    cuda.project(many, Projection("affine", (point,) * 3, Rounding((0.0,) * 3, 1.0)))
    cuda.lloyd(xp.zeros((1, 256), np.int64), 0, xp.zeros((1, 2)), False, xp.zeros((1, 3)))
    cuda.assign(xp.zeros((3, 4), np.int16), xp.zeros(4, np.int64), np.zeros((2, 3), np.int32))


@cache
def variants():
    """The file, kernel and macros of everything that the launchers ask for."""
    asked = set()

    class Unbuilt:
        def __init__(self, _, *variant):
            asked.add(variant)

        def __call__(self, *_, **__):
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "_compiled", Unbuilt)
        launch_everything()
    return sorted(asked)


def compiled(file, defines, architecture):
    """The PTX and the assembler's report, with the option that CuPy adds."""
    options = [
        *device.OPTIONS,
        *defines,
        "-ftz=true",
        f"-arch={architecture}",
        "--ptxas-options=-v",
    ]
    _, program = nvrtc.nvrtcCreateProgram(device.source(file).encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode(), log.decode()


def kernel_names():
    sources = (f.read_text() for f in resources.files(cuda).iterdir() if f.name.endswith(".cu"))
    return sorted(name for text in sources for name in re.findall(r"^KERNEL (\w+)", text, re.M))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("kernel", kernel_names())
def test_no_local_memory_and_wide_loads(kernel, architecture):
    mine = [(file, defines) for file, name, defines in variants() if name == kernel]
    assert mine, "no launcher asks for this kernel"
    for file, defines in mine:
        ptx, log = compiled(file, defines, architecture)
        local_bytes = int(re.search(r"(\d+) bytes stack frame", log)[1])
        # The running counts of wide windows fill a thread's registers, and may spill a few.
        assert local_bytes <= (128 if "-DWINDOW=255" in defines else 0), (defines, log)
        assert "fma.rn.f64" not in ptx, defines
        streams = kernel not in ("lloyd", "assign") and "-DOUT=f64" not in defines
        if streams and {"-DPIXEL=u8", "-DPIXEL=i16"} & set(defines):
            assert re.search(r"ld\.global(\.nc)?\.(v4\.[ub]32|v2\.[ub]64)", ptx), defines


def faulty(body):
    code = f'extern "C" __global__ void faulty(int* out) {{ {body} }}'
    out = arrays.adopt(np.zeros(64, np.int32))
    kernels.RawKernel(code, "faulty", ("-DTHREADS=64",))((1,), (64,), (out,))
    return out.get()


def test_the_emulation_catches_what_it_claims_to():
    swap = "__shared__ int s[64]; s[threadIdx.x] = 1; {} out[threadIdx.x] = s[63 - threadIdx.x];"
    assert faulty(swap.format("__syncthreads();")).all()
    assert not faulty(swap.format("")).all()
    with pytest.raises(AssertionError, match="outside an array"):
        faulty("out[threadIdx.x + 1] = 0;")
    on_device = arrays.adopt(np.zeros(3))
    for mixed in (lambda: np.asarray(on_device), lambda: on_device + np.zeros(3)):
        with pytest.raises(TypeError):
            mixed()


def test_a_kernel_refuses_a_host_array():
    with pytest.raises(TypeError, match=r"numpy\.ndarray"):
        cuda.count_levels(Block(np.zeros((4, 4, 1), np.uint8)), xp.zeros((1, 256), np.int64))
