"""The device seam on real GPUs: CuPy compiles and wraps, and the driver API does the rest."""

import ctypes
import functools
import math
import os
import sys
from typing import Any, NamedTuple

import cupy
import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from tracker._runtime import probe, signatures
from tracker._runtime.device import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Driver,
    Event,
    EventNode,
    KernelNode,
    PreparedLaunch,
    Stream,
    argument_pointers,
)
from tracker._runtime.errors import CAPTURING, CudaError
from tracker._runtime.kernels import COMPILE_OPTIONS
from tracker._runtime.locales import locale_kept

_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
_wrap = functools.lru_cache(maxsize=64)(cu.CUstream)  # sooner than the bindings do for each call
_MEMORY_TYPE = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
_CAPTURE_MODE = cu.CUstreamCaptureMode

# A steady frame calls the driver through ctypes alone, as `memory_at` does. After a pause that
# takes 15 to 30 µs less than through the bindings.
_direct = ctypes.CDLL(probe.LIBRARY)
_handle = ctypes.c_void_p.from_param
_LEGACY = _handle(LEGACY_STREAM)


def _check(reply: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    status = reply[0]
    if status:
        if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the CUDA driver is out of memory")
        cause = CAPTURING if "CAPTURE" in status.name else cu.cuGetErrorString(status)[1].decode()
        raise CudaError(f"{status.name}: {cause}")
    return reply[-1]


def _is_ready(reply: tuple[Any, ...]) -> bool:
    if reply[0] and reply[0] != _NOT_READY:
        _check(reply)
    return not reply[0]


class _Graph(NamedTuple):
    executable: Any
    template: Any  # node handles belong to it
    nodes: list[Any]
    parameters: dict[int, tuple[Any, Any]]  # by node: the launch, and all that it points to


class CudaDriver:
    def __init__(self) -> None:
        _check(cu.cuInit(0))
        self.count: int = _check(cu.cuDeviceGetCount())
        capabilities = list(map(probe.capability, range(self.count)))
        self.first_usable = [has >= probe.OLDEST_GPU for has in capabilities].index(True)
        self.open = functools.cache(functools.partial(CudaDevice, self))
        # Fail now if CUDA is unusable. But of several GPUs, start none that may go unused.
        cupy.cuda.nvrtc.getVersion()
        if self.count == 1:
            self.open(0)

    def current_gpu(self) -> int | None:
        status, device = cu.cuCtxGetDevice()
        return None if status else int(device)

    def gpu_of_address(self, address: int) -> int | None:
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        reply = cu.cuPointerGetAttribute(attribute, address)
        return None if reply[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE else int(_check(reply))

    memory_at = staticmethod(signatures.memory_at)

    def finish(self, context: int, stream: int) -> None:
        _check(cu.cuCtxPushCurrent(context))
        try:
            _check(cu.cuStreamSynchronize(stream))
        finally:
            cu.cuCtxPopCurrent()

    def is_pinned(self, address: int) -> bool:
        return not cu.cuPointerGetAttribute(_MEMORY_TYPE, address)[0]

    def gpu_of_stream(self, handle: int) -> int | None:
        if handle <= PER_THREAD_STREAM:
            return None
        _check(cu.cuCtxPushCurrent(_check(cu.cuStreamGetCtx(handle))))
        try:
            return int(_check(cu.cuCtxGetDevice()))
        finally:
            cu.cuCtxPopCurrent()


class CudaDevice:
    """One GPU, in the primary context that CuPy, PyTorch and JAX share.

    A Python call can cost a microsecond, so methods on every launch's path test their own reply.
    Each releases the GIL: even recording an event can wait, behind another thread's cudaFree, for a
    Python host function.
    """

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.index = driver, index
        if (capability := probe.capability(index)) < probe.OLDEST_GPU:
            raise CudaError(probe.too_old(f"GPU {index}", capability))
        self.admit_thread()
        handle = _check(cu.cuDeviceGet(index))
        self._context = _check(cu.cuDevicePrimaryCtxRetain(handle))
        self.context = int(self._context)
        signatures.adopt_context(index, self.context)
        managed = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        self.shares_managed = bool(_check(cu.cuDeviceGetAttribute(managed, handle)))
        self.capacity: int = _check(cu.cuDeviceTotalMem(handle))
        self.multiprocessors = _multiprocessors(handle, self._context)
        name = _check(cu.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
        version = _check(cu.cuDriverGetVersion())
        self.description = (
            f"{name}, sm_{capability[0]}{capability[1]}, {self.capacity / 2**30:.0f} GiB, "
            f"driver for CUDA {version // 1000}.{version % 1000 // 10}"
        )
        self.enter()
        try:
            with locale_kept():
                self.compile('extern "C" __global__ void probe() {}')
        finally:
            self.leave()

    def admit_thread(self) -> None:
        # In the default mode, any wait or allocation fails and spoils the other thread's capture.
        # This one still refuses such calls during the thread's own.
        before = _check(
            cu.cuThreadExchangeStreamCaptureMode(_CAPTURE_MODE.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        if before == _CAPTURE_MODE.CU_STREAM_CAPTURE_MODE_RELAXED:
            _check(cu.cuThreadExchangeStreamCaptureMode(before))

    def enter(self) -> None:
        if (reply := cu.cuCtxPushCurrent(self._context))[0]:
            _check(reply)

    def leave(self) -> None:
        if (reply := cu.cuCtxPopCurrent())[0]:
            _check(reply)

    def allocate(self, nbytes: int) -> int:
        return int(_check(cu.cuMemAlloc(nbytes)))

    def allocate_pinned(self, nbytes: int) -> int:
        flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
        return int(_check(cu.cuMemHostAlloc(nbytes, flags)))

    def free(self, address: int) -> None:
        _check(cu.cuMemFree(address))

    def free_pinned(self, address: int) -> None:
        _check(cu.cuMemFreeHost(address))

    def create_stream(self) -> Stream:
        return _check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def handle(self, stream: Stream) -> int:
        return int(stream)

    def is_capturing(self, handle: int) -> bool:
        reply = cu.cuStreamIsCapturing(handle)
        # The legacy stream answers so while a stream that it would wait for is captured.
        return reply[0] == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or bool(_check(reply))

    def create_event(self) -> Event:
        return _check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def record(self, event: Event, stream: Stream) -> None:
        if (reply := cu.cuEventRecord(event, stream))[0]:
            _check(reply)

    def stream_wait(self, stream: Stream, event: Event) -> None:
        stream = _wrap(stream) if type(stream) is int else stream
        if (reply := cu.cuStreamWaitEvent(stream, event, 0))[0]:
            _check(reply)

    def is_done(self, event: Event) -> bool:
        return _is_ready(cu.cuEventQuery(event))

    def is_idle(self, handle: int) -> bool:
        reply = cu.cuStreamQuery(_wrap(handle))
        return not reply[0] or _is_ready(reply)

    def wait(self, event: Event) -> None:
        if status := _direct.cuEventSynchronize(_handle(int(event))):
            _check((cu.CUresult(status),))

    def upload(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        if (reply := cu.cuMemcpyHtoDAsync(target, source, nbytes, stream))[0]:
            _check(reply)

    def download(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        _check(cu.cuMemcpyDtoHAsync(target, source, nbytes, stream))
        _check(cu.cuStreamSynchronize(stream))

    def compile(self, source: str) -> Any:
        module = cupy.RawModule(code=source, options=COMPILE_OPTIONS)
        try:
            module.compile()
        except OSError:  # the cache folder is read-only or full
            os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
            module.compile()
        return module

    def function(self, module: Any, name: str) -> Any:
        return module.get_function(name).kernel

    def build_graph(self, nodes: list[KernelNode | EventNode]) -> _Graph:
        template = _check(cu.cuGraphCreate(0))
        handles: list[Any] = []
        parameters = {}
        try:
            for index, node in enumerate(nodes):
                after = [handles[earlier] for earlier in node.after]
                if isinstance(node, EventNode):
                    add = cu.cuGraphAddEventWaitNode if node.waits else cu.cuGraphAddEventRecordNode
                    reply = add(template, after, len(after), node.event)
                else:
                    parameters[index] = _launch_parameters(node)
                    launch = parameters[index][0]
                    reply = cu.cuGraphAddKernelNode(template, after, len(after), launch)
                handles.append(_check(reply))
            return _Graph(_check(cu.cuGraphInstantiate(template, 0)), template, handles, parameters)
        except BaseException:
            cu.cuGraphDestroy(template)
            raise

    def refresh_node(self, graph: _Graph, index: int) -> None:
        launch = graph.parameters[index][0]
        reply = cu.cuGraphExecKernelNodeSetParams(graph.executable, graph.nodes[index], launch)
        if reply[0]:
            _check(reply)

    def launch(self, graph: _Graph, stream: Stream) -> None:
        if (reply := cu.cuGraphLaunch(graph.executable, stream))[0]:
            _check(reply)

    def prepare_launch(
        self, graph: _Graph, stream: Stream, done: Event, read: Event
    ) -> PreparedLaunch:
        return [_handle(int(each)) for each in (self.context, graph.executable, stream, done, read)]

    def launch_if_ready(self, launch: PreparedLaunch, producer: int) -> bool:
        context, executable, stream, done, read = launch
        theirs = _LEGACY if producer == LEGACY_STREAM else producer and _handle(producer)
        if status := _direct.cuCtxPushCurrent_v2(context):
            _check((cu.CUresult(status),))
        try:
            if producer and (status := _direct.cuStreamQuery(theirs)):
                return _is_ready((cu.CUresult(status),))
            if status := (
                _direct.cuGraphLaunch(executable, stream)
                or _direct.cuEventRecord(done, stream)
                or (producer and _direct.cuStreamWaitEvent(theirs, read, 0))
            ):
                _check((cu.CUresult(status),))
        finally:
            _direct.cuCtxPopCurrent_v2(None)
        return True

    def destroy_graph(self, graph: _Graph) -> None:
        _check(cu.cuGraphExecDestroy(graph.executable))
        _check(cu.cuGraphDestroy(graph.template))

    def current_streams(self) -> list[Any]:
        streams = [cupy.cuda.get_current_stream(self.index)]
        # torch.as_tensor ignores the stream that CuPy names, and DLPack orders only the first read.
        torch: Any = sys.modules.get("torch.cuda")
        if hasattr(torch, "current_stream") and torch.is_initialized():
            streams.append(torch.current_stream(self.index))
        return streams

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any) -> Any:
        nbytes = math.prod(shape) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(address, nbytes, owner, self.index)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def asarray(self, values: NDArray[Any]) -> Any:
        with cupy.cuda.Device(self.index):
            return cupy.asarray(values)

    def from_capsule(self, capsule: Any) -> Any:
        return cupy.from_dlpack(capsule)


def _multiprocessors(device: Any, context: Any) -> int:
    """A context may be confined to a part of its GPU, which drivers tell from CUDA 12.4 on."""
    if _check(cu.cuDriverGetVersion()) >= 12040:
        status, part = cu.cuCtxGetDevResource(context, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
        if not status:
            return int(part.sm.smCount)
    attribute = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(_check(cu.cuDeviceGetAttribute(attribute, device)))


def _launch_parameters(node: KernelNode) -> tuple[Any, Any]:
    arguments = argument_pointers(node)
    launch = cu.CUDA_KERNEL_NODE_PARAMS()
    launch.func = cu.CUfunction(node.function.ptr)
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = node.grid
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = node.threads, 1, 1
    launch.kernelParams = ctypes.addressof(arguments)
    return launch, (arguments, node)
