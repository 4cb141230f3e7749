"""Print, as JSON, the seconds of each round of some work on a few of a GPU's multiprocessors.

A green context confines the process. Its clock, memory and host stay those of the large GPU.

python -m tests.benchmarks.small_gpu MULTIPROCESSORS FRAMES.npy FEATURES
"""

import json
import sys

import numpy as np
from cuda.bindings import driver as cu

from tests.benchmarks.recording import unchecked
from tracker import detect_orb
from tracker._cli.bench.calls import in_turns
from tracker._cli.bench.scene import Scene, placed
from tracker._cli.bench.timing import one_round, warm
from tracker._cli.bench.tracking import Tracking

SECONDS = 0.2


def confine(multiprocessors):
    """Put a green context in the place of the primary one. Return whether the driver could."""

    def value(status, first=None, *_):
        if status:
            raise RuntimeError(status.name)
        return first

    try:
        value(*cu.cuInit(0))
        gpu = value(*cu.cuDeviceGet(0))
        value(*cu.cuDevicePrimaryCtxRetain(gpu))
        kind = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        whole = value(*cu.cuDeviceGetDevResource(gpu, kind))
        parts = value(*cu.cuDevSmResourceSplitByCount(1, whole, 0, multiprocessors))
        described = value(*cu.cuDevResourceGenerateDesc(parts[:1], 1))
        flag = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        context = value(*cu.cuCtxFromGreenCtx(value(*cu.cuGreenCtxCreate(described, gpu, flag))))
        value(*cu.cuCtxSetCurrent(context))
    except RuntimeError:  # which the bindings raise too, for a call that the driver lacks
        return False
    cu.cuDevicePrimaryCtxRetain = lambda _: (cu.CUresult.CUDA_SUCCESS, context)
    return True


def times(path, features):
    scene = Scene(list(np.load(path)), features)
    trials = {mode: Tracking(scene, False, mode).trial("device") for mode in ("classic", "robust")}
    trials["orb"] = in_turns(
        lambda image: detect_orb(image, 2 * features).wait(),
        [(placed(frame, "device"),) for frame in scene.frames],
        lambda result, _: unchecked(result),
    )
    return {
        name: [one_round(trial)[0] for _ in range(warm(trial, SECONDS))]
        for name, trial in trials.items()
    }


if __name__ == "__main__":
    count, path, features = sys.argv[1:]
    print(json.dumps(times(path, int(features)) if confine(int(count)) else {}))
