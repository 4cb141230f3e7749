"""GPU arrays that the host or another CUDA context can write, out of any stream's order."""

import contextlib
import ctypes
import threading
import types

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import digest
from tracker import BatchTracker, FeatureTracker, detect_corners
from tracker._runtime.device import Memory

FRAMES = scenes.pan(6, shape=(64, 80))
SHAPE, NBYTES = FRAMES[0].shape, FRAMES[0].nbytes
BUSY = 0.02  # seconds; far longer than the host takes to overwrite a frame


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


def shared(rig, kind):
    """Return a GPU array, and a NumPy array of the same memory."""
    if rig.name == "emulator":
        array = rig.to_device(FRAMES[0])
        rig.synchronize()
        rig.driver.unusual[address_of(array)] = Memory(kind == "managed")
    else:
        import cupy

        if kind == "managed":
            pointer = cupy.cuda.malloc_managed(NBYTES)
        else:
            pinned = cupy.cuda.alloc_pinned_memory(NBYTES)
            memory = cupy.cuda.UnownedMemory(pinned.ptr, NBYTES, pinned, 0)
            pointer = cupy.cuda.MemoryPointer(memory, 0)
        array = cupy.ndarray(SHAPE, np.uint8, pointer)
    raw = (ctypes.c_ubyte * NBYTES).from_address(address_of(array))
    return array, np.frombuffer(raw, np.uint8).reshape(SHAPE)


def new_call(name, stream):
    if name == "corners":
        return lambda frame: detect_corners(frame, 10, stream=stream)
    if name == "tracker":
        return FeatureTracker(10, stream=stream).update
    batch = BatchTracker(2, 10, stream=stream)
    return lambda frame: batch.update([FRAMES[0], frame])[1]


@pytest.mark.parametrize(
    ("name", "kind", "has_stream"),
    [
        ("corners", "managed", False),
        ("corners", "mapped", True),
        ("tracker", "mapped", False),
        ("tracker", "managed", True),
        ("batch", "managed", False),
    ],
)
def test_the_host_may_overwrite_it_on_return(fresh, name, kind, has_stream):
    """Its signature is that of a plain array, which has already taken the fast path."""
    array, on_host = shared(fresh, kind)
    with fresh.new_stream() as stream:
        call, twin = new_call(name, stream if has_stream else None), new_call(name, None)
        for index, frame in enumerate(FRAMES):
            on_host[:] = frame
            given = array if index > 2 else fresh.to_device(frame)
            fresh.keep_busy(BUSY)
            result = call(given)
            on_host[:] = 0
            assert digest(result) == digest(twin(frame))


@pytest.mark.parametrize("mode", ["classic", "robust"])
def test_a_steady_tracker_takes_back_the_frame_that_it_took_for_plain_memory(fresh, mode):
    """It asks only once the frame is launched. The edits before it are still reported."""
    array, on_host = shared(fresh, "managed")
    klt, twin = (FeatureTracker(10, mode=mode) for _ in range(2))
    for index, frame in enumerate(FRAMES + FRAMES[-2::-1]):
        on_host[:] = frame
        given = array if index in (6, 9, 10) else fresh.to_device(frame)
        fresh.keep_busy(BUSY)
        tracks = klt.update(given)
        on_host[:] = 0
        assert digest(tracks) == digest(twin.update(frame))
        for each in klt, twin:
            each.drop(tracks.ids[:1])


@pytest.mark.parametrize("fresh", ["emulator"], indirect=True)
def test_a_tracker_trusts_an_array_that_it_knows_but_not_its_address(fresh, monkeypatch):
    """As when a buffer is freed, and a managed one takes its place."""
    array, on_host = shared(fresh, "managed")
    kinds, klt, twin = fresh.driver.unusual, FeatureTracker(10), FeatureTracker(10)
    managed = kinds.pop(address_of(array))
    for index, frame in enumerate(FRAMES):
        on_host[:] = frame
        with monkeypatch.context() as patch:
            if index > 3:
                patch.setattr(fresh.driver, "memory_at", lambda _: pytest.fail("it asked again"))
            assert digest(klt.update(array)) == digest(twin.update(frame))
    kinds[address_of(array)] = managed
    on_host[:] = FRAMES[-2]
    fresh.keep_busy(BUSY)
    tracks = klt.update(array[:])
    on_host[:] = 0
    assert digest(tracks) == digest(twin.update(FRAMES[-2]))


def test_no_kernel_runs_on_return_where_that_bars_the_host_from_managed_memory(fresh, monkeypatch):
    """So it is on a Jetson Orin, on Windows and under WSL 2."""
    monkeypatch.setattr(fresh.spy.real, "shares_managed", False)
    (array, on_host), klt, plain = (
        shared(fresh, "managed"),
        FeatureTracker(10),
        fresh.to_device(FRAMES[0]),
    )
    for frame in FRAMES[:4]:
        on_host[:] = frame
        with fresh.new_stream() as other:
            fresh.keep_busy(BUSY)
            earlier = detect_corners(plain, stream=other)
        assert klt.update(array)._table.fence.passed and earlier._table.fence.passed


@contextlib.contextmanager
def foreign(rig):
    """Yield an array of another context, and a function that writes it late on a stream there."""
    if rig.name == "emulator":
        array, legacy, other = rig.to_device(FRAMES[0]), rig.new_stream(), rig.new_stream()
        rig.synchronize()
        rig.driver.unusual[address_of(array)] = Memory(context=legacy.ptr)

        def write(frame, stream):
            with other if stream else legacy:
                rig.keep_busy(BUSY)
                array.set(frame)

        yield address_of(array), other.ptr, write
        return
    import cupy
    from cuda.bindings import driver as cu

    from tracker._runtime.driver import _check

    options = (None, 0) if cu.CUDA_VERSION >= 13000 else (0,)
    context = _check(cu.cuCtxCreate(*options, 0))  # and current, as pycuda.autoinit leaves it
    try:
        address, other = int(_check(cu.cuMemAlloc(NBYTES))), int(_check(cu.cuStreamCreate(1)))
        pinned = int(_check(cu.cuMemHostAlloc(NBYTES + 4, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        gate = ctypes.c_uint32.from_address(pinned + NBYTES)

        def write(frame, stream):
            ctypes.memmove(pinned, frame.tobytes(), NBYTES)
            gate.value = 0
            _check(cu.cuStreamWaitValue32(stream, pinned + NBYTES, 1, 0))
            _check(cu.cuMemcpyHtoDAsync(address, pinned, NBYTES, stream))
            threading.Timer(5 * BUSY, setattr, (gate, "value", 1)).start()

        yield address, other, write
    finally:
        cu.cuCtxDestroy(context)
        cupy.cuda.runtime.setDevice(0)


@pytest.mark.parametrize("stream", ["none", "legacy", "its own"])
def test_a_frame_of_another_context_is_read_once_written(fresh, stream):
    detect_corners(fresh.to_device(FRAMES[0])).wait()
    with foreign(fresh) as (address, own, write):
        named = {"none": None, "legacy": 1, "its own": own}[stream]
        interface = {"shape": SHAPE, "typestr": "|u1", "data": (address, False), "stream": named}
        array = types.SimpleNamespace(__cuda_array_interface__=interface)
        for frame, backend in zip(FRAMES[1:], ("cuda", "cuda", "cpu"), strict=False):
            write(frame, own if named == own else 0)
            found = detect_corners(array, backend=backend)
            np.testing.assert_array_equal(found.points, oracle.corners(frame))
