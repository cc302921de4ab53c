"""Device arrays in host memory, as strict as CuPy's about mixing with host arrays and about
devices, and stricter about streams."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.emulation.devices import Device, current_stream
from tests.emulation.devices import events as events

GUARD, FILL = 256, 0xA5
pinned = []  # the bytes of each request for pinned memory
_copies = {}  # by the address of a host buffer: the event after the last copy from it
METHODS = {"reshape", "ravel", "transpose", "astype", "copy", "view", "clip"}
METHODS |= {"sum", "cumsum", "max", "min", "any", "all"}


class Memory(tuple):
    """An allocation's guard bytes, its device, and the event after it was last written."""

    def __init__(self, guards):
        self.device, self.written = Device(), None

    def use(self, writes=False):
        if self.device != Device():
            raise ValueError(f"an array on {self.device} was used on {Device()}")
        if self.written and not self.written.is_before(current_stream()):
            raise AssertionError("an array was used while another stream may still write it")
        if writes or not self.written:
            self.written = current_stream().record()


class ndarray:
    """Lies between guard bytes, and is aligned as CuPy's allocations are."""

    __array_ufunc__ = None

    def __init__(self, values, memory):
        self.values, self.memory = values, memory

    @property
    def device(self):
        return self.memory.device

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
        if isinstance(value, ndarray) and np.shares_memory(self[index].values, value.values):
            raise AssertionError("an overlapping copy is undefined")
        self.values[inner(index)] = inner(value)
        self.memory.use(writes=True)

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __invert__(self):
        return adopt(~inner(self))

    def __imul__(self, other):
        self.values *= inner(other)
        return self

    def get(self, out=None):
        with self.device:
            self.memory.use()
            current_stream().synchronize()
        if out is None:
            return self.values.copy()
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("`out` does not match")
        _claim(out)
        out[...] = self.values
        return out

    def set(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise ValueError("the host array does not match")
        _claim(host)
        self.values[...] = host
        self.memory.use(writes=True)
        _copies[host.ctypes.data] = self.memory.written

    def check_guards(self):
        """For each array that a kernel is given."""
        self.memory.use()
        before, after = self.memory
        if (before != FILL).any() or (after != FILL).any():
            raise AssertionError("a kernel wrote outside an array")

    def _derived(self, values):
        is_view = isinstance(values, np.ndarray) and values.base is self.values.base
        if values is self.values:
            return self
        if is_view:
            return ndarray(values, self.memory)
        self.memory.use()
        return adopt(values)


def _claim(host):
    if (copy := _copies.pop(host.ctypes.data, None)) and not copy.is_done:
        raise AssertionError("a host buffer was used again while a copy may still read it")


def empty_pinned(shape, dtype=float):
    buffer = np.empty(shape, dtype)
    pinned.append(buffer.nbytes)
    return buffer


def _binary(name):
    return lambda self, other: adopt(getattr(operator, name)(inner(self), inner(other)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "and", "or", "lshift", "rshift"):
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))
for _name in ("eq", "ne", "ge", "le", "gt", "lt"):
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))


def inner(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple):
        return tuple(map(inner, value))
    if isinstance(value, list):
        return list(map(inner, value))
    if isinstance(value, ndarray):
        value.memory.use()
        return value.values
    return value


def empty(shape, dtype=float):
    """Filled with rubbish, as recycled device memory is."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 3 * GUARD, FILL, np.uint8)
    start = GUARD + -memory.ctypes.data % GUARD
    values = memory[start : start + size].view(dtype).reshape(shape)
    return ndarray(values, Memory((memory[:start], memory[start + size :])))


def adopt(values):
    array = empty(np.shape(values), values.dtype.newbyteorder("="))
    array.values[...] = values
    array.memory.use()
    return array


def asarray(array, order=None, blocking=False):
    if isinstance(array, ndarray):
        if array.device != Device():
            return adopt(array.values)
        return ascontiguousarray(array) if order == "C" else array
    copy = adopt(np.asarray(array))
    pinned.append(copy.nbytes)
    if blocking:
        current_stream().finish()
    return copy


def ascontiguousarray(array, dtype=None):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    return array._derived(np.ascontiguousarray(array.values, dtype))


def like_numpy(name, synchronises=False):
    def function(*args, **options):
        if synchronises:
            events.append("sync")
        found = getattr(np, name)(*map(inner, args), **options)
        if isinstance(found, tuple):
            return tuple(map(adopt, found))
        return adopt(np.asarray(found))

    return function
