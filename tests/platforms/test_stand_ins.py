"""A run with STAND_IN set proves nothing unless the stand-in has taken hold."""

import ctypes
import os

import numpy as np
import pytest

from tests.platforms.gpus import MULTIPROCESSORS
from tracker._runtime.device import KernelNode

REPORT = """
extern "C" __global__ void report(unsigned* rows) {
    unsigned multiprocessor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    rows[3 * blockIdx.x] = multiprocessor, rows[3 * blockIdx.x + 1] = __CUDA_ARCH__;
    rows[3 * blockIdx.x + 2] = 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__;
}"""


class Arguments(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_uint64),)


@pytest.mark.skipif(
    "STAND_IN" not in os.environ, reason="is for make test-turing and test-small-gpu"
)
@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
def test_kernels_run_as_the_stand_in_says(gpu):
    device, arguments, blocks = gpu.spy.real, Arguments(), 20_000
    with gpu.runtime:
        rows = gpu.to_device(np.zeros((blocks, 3), np.uint32))
        (function,) = gpu.runtime.kernels.get([(REPORT, "report")])
        graph = device.build_graph([KernelNode(function, (blocks, 1, 1), 256, arguments, ())])
        arguments.rows = rows.data.ptr
        device.refresh_node(graph, 0)
        device.launch(graph, 0)
        used, architectures, compilers = map(set, rows.get().T.tolist())
    if os.environ["STAND_IN"] == "small":
        assert len(used) == device.multiprocessors == MULTIPROCESSORS
    else:
        assert (architectures, compilers) == ({750}, {1200})
