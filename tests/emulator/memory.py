"""Emulated device memory: poisoned when fresh, with a page that faults on either side."""

import ctypes
import functools
import mmap

import numpy as np

from tracker._runtime.sizes import round_up

POISON = 0xCD
_MS_ASYNC = 1
_libc = functools.cache(lambda: ctypes.CDLL(None, use_errno=True))  # Windows has none to import


class Allocation:
    """Ends as near to its upper guard as `alignment` allows."""

    def __init__(self, nbytes, alignment=256):
        self.nbytes = nbytes
        used = round_up(nbytes, alignment)
        inner = round_up(used, mmap.PAGESIZE)
        self._map = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.address = self._base + mmap.PAGESIZE + inner - used
        ctypes.memset(self._base + mmap.PAGESIZE, POISON, inner)
        for guard in (self._base, self.address + used):
            if _libc().mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")

    def holds(self, address):
        return self.address <= address < self.address + self.nbytes


def is_mapped(address):
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    return not _libc().msync(page, ctypes.c_size_t(1), _MS_ASYNC)


def host_view(address, shape, dtype, strides=None):
    """Look at emulated memory directly, with no regard to streams."""

    class Window:
        def __init__(self):
            self.__array_interface__ = {
                "version": 3,
                "data": (address, False),
                "shape": shape,
                "strides": strides,
                "typestr": np.dtype(dtype).str,
            }

    return np.asarray(Window())


class EmulatedArray:
    """The little of a CuPy array that the tests need: views, `get` and both exchange protocols."""

    def __init__(self, device, view, owner):
        self._device, self._view, self._owner = device, view, owner
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim
        self.size, self.strides, self.flags = view.size, view.strides, view.flags

    @property
    def __cuda_array_interface__(self):
        interface = self._view.__array_interface__
        return interface | {"stream": self._device.current_stream().ptr}

    def __dlpack_device__(self):
        return 2, self._device.index

    def __dlpack__(self, *, stream=1, max_version=None):
        """The array stands in for its own capsule."""
        self._device.order_after_current(stream)
        return self

    def __getitem__(self, index):
        return EmulatedArray(self._device, self._view[index], self._owner)

    def transpose(self, *axes):
        return EmulatedArray(self._device, self._view.transpose(*axes), self._owner)

    def reshape(self, *shape):
        assert self.flags.c_contiguous  # or NumPy would copy at once, out of the stream's order
        return EmulatedArray(self._device, self._view.reshape(*shape), self._owner)

    def view(self, dtype):
        return EmulatedArray(self._device, self._view.view(dtype), self._owner)

    def fill(self, value):
        self._device.current_stream().enqueue(lambda: self._view.fill(value))

    def __setitem__(self, index, other):
        """Copy an array on the device. As with CuPy, the queued copy does not keep it alive."""
        source = other._view
        self._device.current_stream().enqueue(lambda: np.copyto(self._view[index], source))

    def set(self, values):
        values = np.array(values)
        self._device.current_stream().enqueue(lambda: np.copyto(self._view, values))

    def get(self):
        self._device.current_stream().synchronize()
        return self._view.copy()

    def __int__(self):
        return int(self.get())
