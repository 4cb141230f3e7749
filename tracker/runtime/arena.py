"""A growable arena: blocks cut from slabs that never move and are never returned."""

import bisect
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from tracker.runtime.fences import Fence, Fences

ALIGNMENT = 256  # bytes
_MAX_GROWTH = 1 << 30  # bytes; the arena doubles until its slabs are this large

Readers = dict[int, Any]  # streams of other libraries, by handle


class Block:
    """A range of arena memory, which the arena takes back some time after its last reference goes.

    Queued work must hold a reference until it is done; a lane sees to that. Streams of other
    libraries go into `readers`, and are waited for before the memory is reused.
    """

    __slots__ = ("address", "nbytes", "readers", "_released")

    def __init__(
        self, address: int, nbytes: int, released: deque[tuple[int, int, Readers]]
    ) -> None:
        self.address, self.nbytes, self._released = address, nbytes, released
        self.readers: Readers = {}

    def __del__(self) -> None:
        # This runs in any thread at any moment, so it takes no lock and makes no CUDA call.
        self._released.append((self.address, self.nbytes, self.readers))


class Arena:
    """Best-fit allocation over slabs from `reserve`. The device must be current in every call."""

    def __init__(
        self,
        name: str,
        reserve: Callable[[int], int],
        first_slab: int,
        fences: Fences,
        reclaim: Callable[[bool], None],
    ) -> None:
        """`reclaim(desperate)` is asked to drop references before the arena grows or gives up."""
        self.reserved = self.in_use = 0
        self._name, self._reserve, self._first_slab = name, reserve, first_slab
        self._fences, self._reclaim = fences, reclaim
        self._lock = threading.Lock()
        self._slab_starts: set[int] = set()
        self._gaps: list[tuple[int, int]] = []  # (address, bytes), by address
        self._released: deque[tuple[int, int, Readers]] = deque()
        self._being_read: list[tuple[int, int, list[Fence]]] = []

    @property
    def slab_count(self) -> int:
        return len(self._slab_starts)

    def allocate(self, nbytes: int) -> Block:
        nbytes = -(-nbytes // ALIGNMENT) * ALIGNMENT or ALIGNMENT
        try:  # a loop asks for the size that it last released, which needs no lock
            address, size, readers = released = self._released.pop()
            if size == nbytes and not readers:
                return Block(address, size, self._released)
            self._released.append(released)
        except IndexError:
            pass
        block = self._take(nbytes, grow=False)
        if block is None:
            self._reclaim(False)
            block = self._take(nbytes, grow=True)
        if block is None:
            self._reclaim(True)
            block = self._take(nbytes, grow=True)
        if block is None:
            raise MemoryError(
                f"out of {self._name} memory: {nbytes:,} more bytes are needed, with "
                f"{self.in_use:,} of {self.reserved:,} reserved bytes in use. Drop results that "
                "are no longer needed, or keep their to_host() copies"
            )
        return block

    def collect(self) -> None:
        """Take back what has been released and is no longer read."""
        with self._lock:
            self._collect()

    def tidy(self) -> None:
        """As `collect`, but leave a lone block: a loop's next `allocate` is likely to fit it."""
        if len(self._released) > 1:
            self.collect()

    def _take(self, nbytes: int, grow: bool) -> Block | None:
        with self._lock:
            if self._released or grow:
                self._collect()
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
            return Block(address, nbytes, self._released)

    def _best_fit(self, nbytes: int) -> int | None:
        best, best_size = None, 0
        for index, (_, size) in enumerate(self._gaps):
            if size == nbytes:
                return index
            if size > nbytes and (best is None or size < best_size):
                best, best_size = index, size
        return best

    def _grow(self, nbytes: int) -> bool:
        generous = max(nbytes, self._first_slab, min(self.reserved, _MAX_GROWTH))
        for size in (generous, nbytes):
            try:
                address = self._reserve(size)
            except MemoryError:
                continue
            self._slab_starts.add(address)
            self.reserved += size
            bisect.insort(self._gaps, (address, size))
            return True
        return False

    def _collect(self) -> None:
        while self._released:
            try:
                address, nbytes, readers = self._released.popleft()
            except IndexError:  # another thread took it
                break
            if readers:
                fences = [self._fences.after(stream) for stream in readers]
                self._being_read.append((address, nbytes, fences))
            else:
                self._free(address, nbytes)
        if self._being_read:
            waiting, self._being_read = self._being_read, []
            for address, nbytes, fences in waiting:
                if all(fence.is_done() for fence in fences):
                    self._free(address, nbytes)
                else:
                    self._being_read.append((address, nbytes, fences))

    def _free(self, start: int, nbytes: int) -> None:
        """Add a gap, joined to its neighbours within the same slab."""
        self.in_use -= nbytes
        gaps, end = self._gaps, start + nbytes
        index = bisect.bisect(gaps, (start, 0))
        if index < len(gaps) and gaps[index][0] == end and end not in self._slab_starts:
            end += gaps.pop(index)[1]
        if index and sum(gaps[index - 1]) == start and start not in self._slab_starts:
            index -= 1
            start = gaps.pop(index)[0]
        gaps.insert(index, (start, end - start))
