"""Follow points through a clip on the GPU."""

import numpy as np
from numpy.typing import NDArray

from tracker._contract.paths import PathEngine
from tracker._runtime.gpus import Place


def create_path_engine(queries: NDArray[np.float32], place: Place | None = None) -> PathEngine:
    raise NotImplementedError("follow_points has no CUDA back end yet: pass backend='cpu'")
