"""Lenses on the device."""

from collections.abc import Sequence

import numpy as np

from tracker._contract.settings import Lens
from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import marshal, value_type
from tracker._runtime.runtime import Runtime


def upload_lenses(runtime: Runtime, lenses: Sequence[Lens]) -> Buffer:
    """Return each camera's `Lens` of lens.cuh."""
    kind = value_type("common/lens.cuh", "Lens")
    data = b"".join(bytes(marshal(kind, lens, "lens")) for lens in lenses)
    block = runtime.upload(np.frombuffer(data, np.uint8))
    return Buffer(block.address, len(data) // len(lenses), block)
