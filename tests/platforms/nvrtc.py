"""Compile with a chosen NVRTC, which needs no GPU: the installed one, or the oldest allowed."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

from tracker._runtime.kernels import COMPILE_OPTIONS

# `make` installs it, on x86-64.
OLDEST = Path(__file__).parents[2] / ".venv/oldest-nvrtc/nvidia/cuda_nvrtc/lib"


class Built(NamedTuple):
    status: int
    log: str
    ptx: bytes
    cubin: bytes


@functools.cache
def oldest():
    installed()  # or else whatever looked for an NVRTC later would take this one
    ctypes.CDLL(OLDEST / "libnvrtc-builtins.so.12.0")  # which it looks for by name
    return ctypes.CDLL(OLDEST / "libnvrtc.so.12")


@functools.cache
def installed():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)


def build(nvrtc, source, architecture):
    """With CuPy's options. For "sm_NN" the assembler also checks that GPU's limits."""
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"module.cu", 0, None, None)
    options = [each.encode() for each in (*COMPILE_OPTIONS, "-ftz=true", f"-arch={architecture}")]
    count = len(options)
    status = nvrtc.nvrtcCompileProgram(program, count, (ctypes.c_char_p * count)(*options))

    def product(name):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        getattr(nvrtc, f"nvrtcGet{name}")(program, data := ctypes.create_string_buffer(size.value))
        return data.raw

    log, ptx, cubin = map(product, ("ProgramLog", "PTX", "CUBIN"))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return Built(status, log.decode().strip("\0 \n"), ptx, cubin)
