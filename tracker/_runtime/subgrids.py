"""Launch a long kernel a part of its grid at a time.

A GPU that drives a display may end any kernel that runs for 2 s, and the CUDA context with it.
Blocks never wait for each other, so a grid can go in runs of blocks, one launch each.
"""

import ctypes
import functools
import math
import re

from tracker._runtime import kernels
from tracker._runtime.device import KernelNode

# Of one launch at worst, at a data-centre GPU's clock. A Jetson's can be a third of that.
LAUNCH_MICROSECONDS = 400_000
_FILE = "common/subgrid.cuh"


def launches(node: KernelNode, block_microseconds: float, multiprocessors: int) -> list[KernelNode]:
    """Return the node, or the parts that take its place. Its function is still a source and a name.

    A block takes up at most `block_microseconds` of a multiprocessor's time.
    """
    blocks = math.prod(node.grid)
    if blocks * block_microseconds <= LAUNCH_MICROSECONDS * multiprocessors:
        return [node]
    run = max(int(LAUNCH_MICROSECONDS / block_microseconds), 1) * multiprocessors
    text, name = node.function
    subgrid: type[ctypes.Structure] = kernels.value_type(_FILE, "Subgrid")
    return [
        node._replace(
            function=(variant(text), name),
            grid=(min(run, blocks - first), 1, 1),
            subgrid=subgrid(first, *node.grid),
        )
        for first in range(0, blocks, run)
    ]


@functools.cache
def variant(text: str) -> str:
    """Return a source whose kernels take a `Subgrid` first, and act as in the whole grid."""
    declaration = re.compile(r"^(KERNEL\(\w+\)\s+void \w+\()(.*?\)\s*{)", re.MULTILINE | re.DOTALL)
    entered = declaration.sub(r"\1Subgrid subgrid, \2 enter(subgrid);", text)
    return kernels.source(_FILE, {}) + entered
