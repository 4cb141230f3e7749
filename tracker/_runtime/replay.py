"""What a tracker keeps of one frame, so that the next but one only has to be launched.

After a camera's pause the processor's caches are cold, and Python runs five times slower. So the
work before a launch is most of a frame's time, and `StreamContext.relaunch` does almost none.
"""

from collections.abc import Callable
from typing import Any

from tracker._runtime.arena import Block
from tracker._runtime.bindings import Binding
from tracker._runtime.plans import Plan
from tracker._runtime.table import Slot


class Replay:
    """A plan of one input, with the block and the slot that it last wrote.

    A result has the block on lease. Once nothing holds that, the next result takes the same place,
    and so the graph's parameters stand.
    """

    __slots__ = (
        "binding",
        "plan",
        "token",
        "context",
        "address",
        "block",
        "lease",
        "slot",
        "generation",
    )

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.plan: Plan = binding.plan
        self.token = object()  # the graph has it for as long as its parameters are this one's
        self.context: Any = None  # whose slot it has, if it has one
        self.address = self.generation = 0  # of the input, and of the slot
        self.block, self.slot = Block(), Slot()
        self.lease: Callable[[], Block | None] = lambda: None  # held weakly
