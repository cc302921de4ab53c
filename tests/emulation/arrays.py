"""Device arrays in host memory, as strict as CuPy's about mixing with host arrays."""

import operator
from types import SimpleNamespace

import numpy as np

GUARD, FILL = 256, 0xA5
events = []  # "sync", or a kernel's name: what a test may count
METHODS = {"reshape", "ravel", "transpose", "astype", "copy", "view", "clip"}
METHODS |= {"sum", "cumsum", "max", "min", "any", "all"}


class Device:
    id = 0
    # A small device, so that loops over the grid come round.
    attributes = {  # noqa: RUF012
        "MultiProcessorCount": 1,
        "MaxThreadsPerMultiProcessor": 1024,
        "MaxSharedMemoryPerBlockOptin": 64 << 10,
    }

    def __init__(self, device=None):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __str__(self):
        return "<emulated device>"


class ndarray:
    """Lies between guard bytes, and is aligned as CuPy's allocations are."""

    __array_ufunc__ = None
    device = Device()

    def __init__(self, values, memory):
        self.values, self.memory = values, memory

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, types, args, options):
        """Dask joins chunks this way."""
        if function is not np.concatenate:
            return NotImplemented
        return adopt(function([inner(part) for part in args[0]], *args[1:], **options))

    def __getattr__(self, name):
        if name in {"shape", "dtype", "size", "ndim", "nbytes", "itemsize", "strides"}:
            return getattr(self.values, name)
        if name == "flags":
            return SimpleNamespace(c_contiguous=self.values.flags.c_contiguous)
        if name in METHODS:
            return lambda *args, **options: self._derived(
                getattr(self.values, name)(*args, **options)
            )
        if name == "T":
            return self.transpose()
        raise AttributeError(f"the emulated cupy.ndarray has no {name}")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self._derived(self.values[inner(index)])

    def __setitem__(self, index, value):
        self.values[inner(index)] = inner(value)

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __invert__(self):
        return adopt(~self.values)

    def __imul__(self, other):
        self.values *= inner(other)
        return self

    def get(self, out=None):
        events.append("sync")
        if out is None:
            return self.values.copy()
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("`out` does not match")
        out[...] = self.values
        return out

    def check_guards(self):
        before, after = self.memory
        if (before != FILL).any() or (after != FILL).any():
            raise AssertionError("a kernel wrote outside an array")

    def _derived(self, values):
        is_view = isinstance(values, np.ndarray) and values.base is self.values.base
        return (
            self
            if values is self.values
            else ndarray(values, self.memory)
            if is_view
            else adopt(values)
        )


def _binary(name):
    return lambda self, other: adopt(getattr(operator, name)(self.values, inner(other)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "and", "or", "lshift", "rshift"):
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))
for _name in ("eq", "ne", "ge", "le", "gt", "lt"):
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))


def inner(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple):
        return tuple(map(inner, value))
    return value.values if isinstance(value, ndarray) else value


def empty(shape, dtype=float):
    """Filled with rubbish, as recycled device memory is."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 3 * GUARD, FILL, np.uint8)
    start = GUARD + -memory.ctypes.data % GUARD
    values = memory[start : start + size].view(dtype).reshape(shape)
    return ndarray(values, (memory[:start], memory[start + size :]))


def adopt(values):
    array = empty(np.shape(values), values.dtype.newbyteorder("="))
    array.values[...] = values
    return array


def asarray(array, order=None, blocking=False):
    if isinstance(array, ndarray):
        return ascontiguousarray(array) if order == "C" else array
    return adopt(np.asarray(array))


def ascontiguousarray(array, dtype=None):
    return array._derived(np.ascontiguousarray(inner(array), dtype))


def like_numpy(name, synchronises=False):
    def function(*args, **options):
        if synchronises:
            events.append("sync")
        found = getattr(np, name)(*map(inner, args), **options)
        if isinstance(found, tuple):
            return tuple(map(adopt, found))
        return adopt(np.asarray(found))

    return function
