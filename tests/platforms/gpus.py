"""Make a large, new GPU stand in for others. Each function changes the driver for the process."""

import functools
import hashlib
import os
import threading
from pathlib import Path

from tests.platforms import nvrtc

MULTIPROCESSORS = 8
_CACHE = Path(__file__).parents[2] / "build" / "turing"


def turing():
    """Run the code that the oldest NVRTC makes for compute capability 7.5.

    The assembler holds each kernel to that GPU's shared memory, registers and threads. The driver
    then translates the same PTX for the GPU at hand.
    """
    import cupy

    from tracker._runtime.driver import CudaDevice

    def compile_for_turing(device, source):
        path = _CACHE / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.ptx"
        if not path.exists():
            built = nvrtc.build(nvrtc.oldest(), source, "sm_75")
            assert (built.status, built.log) == (0, "")
            _CACHE.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
            draft.write_bytes(built.ptx)
            draft.replace(path)
        module = cupy.RawModule(path=str(path))
        module.compile()
        return module

    CudaDevice.compile = compile_for_turing


def small():
    """Run every kernel on a few multiprocessors. The clock and the memory stay the large GPU's.

    A graph's kernel runs in the context that was current when it was set, so only that is a green
    one. Streams stay in the primary context, in order with CuPy's and PyTorch's.
    """
    from cuda.bindings import driver as cu

    from tracker._runtime import driver

    @functools.cache
    def green_context(index):
        kind, check = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM, driver._check
        whole = check(cu.cuDeviceGetDevResource(gpu := check(cu.cuDeviceGet(index)), kind))
        parts = check(cu.cuDevSmResourceSplitByCount(1, whole, 0, MULTIPROCESSORS)[:2])
        described = check(cu.cuDevResourceGenerateDesc(parts[:1], 1))
        flag = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        return check(cu.cuCtxFromGreenCtx(check(cu.cuGreenCtxCreate(described, gpu, flag))))

    def confined(method):
        def call(device, *arguments):
            driver._check(cu.cuCtxPushCurrent(green_context(device.index)))
            try:
                return method(device, *arguments)
            finally:
                cu.cuCtxPopCurrent()

        return call

    count = driver._multiprocessors
    driver._multiprocessors = lambda gpu, _: count(gpu, green_context(int(gpu)))
    for name in ("build_graph", "refresh_node"):
        setattr(driver.CudaDevice, name, confined(getattr(driver.CudaDevice, name)))
