"""A growable arena: blocks cut from slabs that never move."""

import bisect
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.errors import CudaError
from tracker._runtime.fences import Fence, Fences
from tracker._runtime.watches import Watch

ALIGNMENT = 256  # bytes
_MAX_GROWTH = 1 << 30  # bytes; the arena doubles until its slabs are this large

Readers = dict[int, Any]  # streams of other libraries, by handle


class Block:
    """A range of arena memory, which the arena takes back some time after its last reference goes.

    Queued work must hold a reference until it is done; a context sees to that. Streams of other
    libraries go into `readers`, and are waited for before the memory is reused.
    """

    __slots__ = ("address", "nbytes", "readers", "__weakref__")
    address: int
    nbytes: int
    readers: Readers


class _PinnedBytes:
    """Shows a pinned block to NumPy, which keeps this alive as the array's base."""

    def __init__(self, block: Block, nbytes: int) -> None:
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "data": (block.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


class Supply(NamedTuple):
    """Where an arena's slabs come from."""

    name: str  # of the kind of memory, for messages
    allocate: Callable[[int], int]
    free: Callable[[int], None]
    first_slab: int  # bytes
    capacity: int  # bytes; all that there can ever be


class Arena:
    """Best-fit allocation over slabs. The device must be current in every call."""

    def __init__(self, supply: Supply, fences: Fences, reclaim: Callable[[bool], None]) -> None:
        """`reclaim(desperate)` is asked to drop references before the arena grows or gives up."""
        self.reserved = self.in_use = 0  # bytes
        self.limit: int | None = None  # on both
        self.slabs_taken = 0
        self._supply, self._fences, self._reclaim = supply, fences, reclaim
        self._lock = threading.Lock()
        self._slabs: dict[int, int] = {}  # bytes, by address
        self._gaps: list[tuple[int, int]] = []  # (address, bytes), by address
        self._watches: dict[int, Watch] = {}  # on blocks, by address
        self._released: deque[Watch] = deque()
        self._being_read: list[tuple[int, int, Readers, list[Fence]]] = []

    def allocate(self, nbytes: int) -> Block:
        nbytes = nbytes + -nbytes % ALIGNMENT or ALIGNMENT
        try:  # a loop asks for the size that it last released, which needs no lock
            released = self._released.pop()
            address, size, readers = released.value
            if size == nbytes and not readers:
                return self._lend(address, size)
            self._released.append(released)
        except IndexError:
            pass
        return self._take(nbytes, grow=False) or self._make_room(nbytes)

    def allocate_array(self, nbytes: int) -> NDArray[np.uint8]:
        """As `allocate`, for an arena of host memory."""
        return np.asarray(_PinnedBytes(self.allocate(nbytes), nbytes))

    def reserve(self, total: int) -> None:
        """Add one slab, if need be, so that the slabs have `total` bytes."""
        with self._lock:
            missing = total - self.reserved
            if missing > 0 and not self._add_slab(missing):
                raise self._out_of_memory(missing)

    def release(self) -> int:
        """Give back every slab that holds no block, and return their bytes. This waits."""
        self._reclaim_all()
        with self._lock:
            empty = self._empty_slabs()
            self._gaps = [gap for gap in self._gaps if gap not in empty]
            for address, _ in empty:
                self.reserved -= self._slabs.pop(address)
        for address, _ in empty:
            self._supply.free(address)
        return sum(nbytes for _, nbytes in empty)

    def collect(self) -> None:
        """Take back what has been released and is no longer read."""
        with self._lock:
            self._collect()

    def tidy(self) -> None:
        """As `collect`, but leave a lone block: a loop's next `allocate` is likely to fit it."""
        if len(self._released) > 1:
            self.collect()

    @property
    def _ceiling(self) -> int:
        limit, capacity = self.limit, self._supply.capacity
        return capacity if limit is None else min(limit, capacity)

    def _lend(self, address: int, nbytes: int) -> Block:
        block = Block()
        readers: Readers = {}
        block.address, block.nbytes, block.readers = value = address, nbytes, readers
        watch = self._watches[address] = Watch(block, self._released.append)
        watch.value = value
        return block

    def _make_room(self, nbytes: int) -> Block:
        """Try each way in turn, the cheapest first."""
        if nbytes <= self._ceiling:
            self._reclaim(False)
            if block := self._take(nbytes, grow=True):
                return block
            self._reclaim_all()
            if block := self._take(nbytes, grow=True):
                return block
            with self._lock:  # empty slabs may each be too small, and yet use up the allowance
                kept = self.reserved - sum(size for _, size in self._empty_slabs())
            if kept < self.reserved and kept + nbytes <= self._ceiling:
                self.release()
                if block := self._take(nbytes, grow=True):
                    return block
        raise self._out_of_memory(nbytes)

    def _reclaim_all(self) -> None:
        self._reclaim(True)
        with self._lock:
            self._collect()
            reads = [fence for *_, fences in self._being_read for fence in fences]
        for fence in reads:
            fence.wait()
        self.collect()

    def _out_of_memory(self, nbytes: int) -> MemoryError:
        bound = f"at most {self._ceiling:,} can be had"
        if self._ceiling == self.limit:
            bound = f"set_memory_limit allows {self.limit:,}"
        return MemoryError(
            f"out of {self._supply.name} memory: {nbytes:,} more bytes are needed, with "
            f"{self.in_use:,} of {self.reserved:,} reserved bytes in use; {bound}. "
            "Drop results that are no longer needed, or keep their to_host() copies"
        )

    def _take(self, nbytes: int, grow: bool) -> Block | None:
        with self._lock:
            if self._released or grow:
                self._collect()
            if self.limit is not None and self.in_use + nbytes > self.limit:
                return None
            best = self._best_fit(nbytes)
            if best is None and grow and self._grow(nbytes):
                best = self._best_fit(nbytes)
            if best is None:
                return None
            address, size = self._gaps[best]
            if size == nbytes:
                del self._gaps[best]
            else:
                self._gaps[best] = (address + nbytes, size - nbytes)
            self.in_use += nbytes
            return self._lend(address, nbytes)

    def _best_fit(self, nbytes: int) -> int | None:
        best, best_size = None, 0
        for index, (_, size) in enumerate(self._gaps):
            if size == nbytes:
                return index
            if size > nbytes and (best is None or size < best_size):
                best, best_size = index, size
        return best

    def _grow(self, nbytes: int) -> bool:
        generous = max(self._supply.first_slab, min(self.reserved, _MAX_GROWTH))
        generous = min(generous, self._ceiling - self.reserved)
        return (generous > nbytes and self._add_slab(generous)) or self._add_slab(nbytes)

    def _add_slab(self, nbytes: int) -> bool:
        if self.reserved + nbytes <= self._ceiling:
            with contextlib.suppress(MemoryError):
                address = self._supply.allocate(nbytes)
                self._slabs[address] = nbytes
                self.reserved += nbytes
                self.slabs_taken += 1
                bisect.insort(self._gaps, (address, nbytes))
                return True
        return False

    def _empty_slabs(self) -> set[tuple[int, int]]:
        return self._slabs.items() & self._gaps

    def _collect(self) -> None:
        while self._released:
            try:
                address, nbytes, readers = self._released.popleft().value
            except IndexError:  # another thread took it
                break
            del self._watches[address]
            if readers:
                self._being_read.append((address, nbytes, readers, []))
            else:
                self._free(address, nbytes)
        for index in reversed(range(len(self._being_read))):
            address, nbytes, readers, fences = self._being_read[index]
            for stream in list(readers):
                with contextlib.suppress(CudaError):  # one that is gone must not fail every call
                    if self._fences.device.is_capturing(stream):  # an event would spoil that
                        continue
                    fences.append(self._fences.after(stream))
                del readers[stream]
            if not readers and all(fence.is_done() for fence in fences):
                del self._being_read[index]
                self._free(address, nbytes)

    def _free(self, start: int, nbytes: int) -> None:
        """Add a gap, joined to its neighbours within the same slab."""
        gaps, end = self._gaps, start + nbytes
        first = last = bisect.bisect(gaps, (start, 0))
        if last < len(gaps) and gaps[last][0] == end and end not in self._slabs:
            end += gaps[last][1]
            last += 1
        if first and sum(gaps[first - 1]) == start and start not in self._slabs:
            first -= 1
            start = gaps[first][0]
        gaps[first:last] = [(start, end - start)]  # in one step, so that Ctrl-C loses no neighbour
        self.in_use -= nbytes
