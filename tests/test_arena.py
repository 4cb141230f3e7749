from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracker.runtime.arena import ALIGNMENT, Arena


class Slabs:
    """Hands out adjacent address ranges, as a driver may."""

    def __init__(self, capacity=1 << 40):
        self.ranges, self.capacity = [], capacity

    def __call__(self, nbytes):
        start = self.ranges[-1].stop if self.ranges else 0
        if start + nbytes > self.capacity:
            raise MemoryError
        self.ranges.append(range(start, start + nbytes))
        return start


def arena_over(slabs, reclaim=lambda desperate: None):
    return Arena("GPU", slabs, 4096, None, reclaim)


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 30)), min_size=20, max_size=200))
def test_blocks_never_overlap_or_span_slabs_and_all_come_back(steps):
    slabs, live = Slabs(), {}
    arena = arena_over(slabs)
    for nbytes, place in steps:
        live[place] = arena.allocate(nbytes)
        assert live[place].nbytes >= nbytes
        spans = sorted((block.address, block.address + block.nbytes) for block in live.values())
        assert all(a[1] <= b[0] for a, b in pairwise(spans))
        for start, end in spans:
            assert start % ALIGNMENT == 0
            assert any(start in slab and end - 1 in slab for slab in slabs.ranges)
    live.clear()
    whole = [arena.allocate(len(slab)) for slab in list(slabs.ranges)]
    assert arena.in_use == arena.reserved == sum(block.nbytes for block in whole)


def test_it_asks_for_less_and_then_reclaims_before_it_gives_up():
    cached = []
    arena = arena_over(Slabs(5120), lambda desperate: desperate and cached.clear())
    cached.append(arena.allocate(4096))
    held = [arena.allocate(1024)]
    assert cached and arena.reserved == 5120
    held.append(arena.allocate(4096))
    with pytest.raises(MemoryError, match="256 more bytes are needed, with 5,120 of 5,120"):
        arena.allocate(1)
