"""Arrays of other libraries, in and out."""

import contextlib
import sys
import time
import types
import weakref

import cv2
import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import EVERY_CALL, SMALL, digest, rehearse
from tracker import FeatureTracker, detect_corners, memory_stats, track_points
from tracker._runtime.signatures import READERS

on_a_gpu = pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
FIRST, SECOND = scenes.pan(2)
BUSY = 100_000_000  # GPU cycles: far longer than the host takes over the lines that follow


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


class TensorFlowDlpack(OnlyDlpack):
    """It refuses any stream, and waits for its GPU instead."""

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("no export with a stream")
        self._array.get()
        return self._array.__dlpack__()


class OnlyInterface:
    def __init__(self, array, without=(), **changes):
        interface = array.__cuda_array_interface__ | changes
        self.__cuda_array_interface__ = {k: v for k, v in interface.items() if k not in without}
        self._array = array


WRAPPERS = {
    "dlpack": OnlyDlpack,
    "old dlpack": OldDlpack,
    "tensorflow": TensorFlowDlpack,
    "interface": OnlyInterface,
    "no stream": lambda array: OnlyInterface(array, stream=None),
    "version 2": lambda array: OnlyInterface(array, without=["stream"], version=2),
    "stream 0": lambda array: OnlyInterface(array, stream=0),
}


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def jax(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


def assert_corners(found, image):
    np.testing.assert_array_equal(found.points, oracle.corners(np.ascontiguousarray(image)))


def test_dlpack_on_the_host(rig):
    assert_corners(detect_corners(OnlyDlpack(FIRST)), FIRST)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_either_protocol_alone_is_read_in_place(gpu, wrap):
    gpu.spy.calls.clear()
    assert_corners(detect_corners(wrap(gpu.to_device(FIRST)[3:, 5::2])), FIRST[3:, 5::2])
    assert gpu.spy.calls["upload"] == gpu.spy.calls["download"] == 0
    assert_corners(detect_corners(wrap(gpu.to_device(FIRST)), backend="cpu"), FIRST)


@pytest.mark.parametrize("name", ["dlpack", "tensorflow", "interface", "no stream", "version 2"])
def test_an_array_may_be_overwritten_at_once_even_if_its_stream_is_unknown(gpu, name):
    busy, stream = gpu.to_device(scenes.noise((300, 300))), gpu.new_stream()
    with stream:
        image = gpu.to_device(FIRST)
        if name in ("no stream", "version 2"):
            stream.synchronize()  # these leave the first order to the caller
        wrapped = WRAPPERS[name](image)
    for _ in range(20 if gpu.name == "cuda" else 0):
        detect_corners(busy, 100_000, min_distance=2)
    with stream:
        found = detect_corners(wrapped)
        image.fill(0)
    stream.synchronize()
    assert_corners(found, FIRST)


def test_with_its_stream_named_a_dlpack_array_is_not_waited_for(gpu):
    image, stream = gpu.to_device(FIRST), gpu.new_stream()
    detect_corners(OnlyDlpack(image), stream=stream).wait()
    with stream, gpu.stalled():
        found = detect_corners(OnlyDlpack(image), stream=stream)
        assert not found.done()
    assert_corners(found, FIRST)


def test_dlpack_arrays_do_not_tie_a_threads_streams_together(fresh):
    image, other = fresh.to_device(FIRST), fresh.new_stream()
    rehearse(lambda: detect_corners(OnlyDlpack(image)), 2)
    detect_corners(SECOND).wait()
    with fresh.new_stream() as stream, fresh.stalled():
        late = detect_corners(OnlyDlpack(image), stream=stream)
        with other:
            assert_corners(detect_corners(OnlyDlpack(image), stream=other), FIRST)
        assert_corners(detect_corners(SECOND), SECOND)
    assert_corners(late, FIRST)


def test_earlier_inputs_are_let_go_once_a_later_result_is_read(gpu):
    klt, frames = FeatureTracker(5), [OnlyInterface(gpu.to_device(FIRST)) for _ in range(4)]
    alive = weakref.WeakSet(frames)
    klt.warm_up(frames[0])
    with gpu.stalled():
        last = [klt.update(frames.pop()) for _ in range(4)][-1]
    assert len(alive) == 4 and len(last) == 5 and not alive


@on_a_gpu
def test_an_array_that_a_blocking_stream_writes_is_ready_for_the_legacy_one(gpu):
    import cupy

    source, late = gpu.to_device(FIRST), gpu.to_device(SECOND)
    late[...] = source[::-1]
    late[...] = late.copy()
    detect_corners(late).wait()
    with contextlib.ExitStack() as stall:
        with cupy.cuda.Stream():
            stall.enter_context(gpu.stalled())
            late[...] = source
        found = detect_corners(late)
        time.sleep(0.05)  # time enough to read it too early
    assert_corners(found, FIRST)


def test_an_input_is_let_go_once_its_result_is_ready(gpu):
    wrapped = OnlyInterface(gpu.to_device(FIRST))
    detect_corners(wrapped).wait()
    with gpu.stalled():
        found, wrapped = detect_corners(wrapped), weakref.ref(wrapped)
        assert wrapped() is not None
    found.wait()
    assert wrapped() is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (0, False)}, "not memory of one GPU"),
        ({"data": (-8, False)}, "not memory of one GPU"),
        ({"strides": (1 << 50, 1)}, "check its pointer, shape and strides"),
        ({"shape": (0, 9), "data": (0, False)}, "is empty"),
        ({"typestr": "<f4", "shape": (9, 9), "strides": (201, 4)}, "misaligned"),
        ({"typestr": ">u2", "shape": (9, 9)}, "byte-swapped"),
        ({"mask": object()}, "masked"),
        ({"stream": 5}, "not the handle of a CUDA stream"),
    ],
)
def test_a_wrong_interface_is_refused_and_the_gpu_lives_on(gpu, changes, message):
    with pytest.raises(ValueError, match=message):
        detect_corners(OnlyInterface(gpu.to_device(FIRST), **changes))
    assert_corners(detect_corners(FIRST), FIRST)


@on_a_gpu
def test_host_memory_or_a_misaligned_view_is_refused(gpu):
    with pytest.raises(ValueError, match="not memory of one GPU"):
        detect_corners(OnlyInterface(gpu.to_device(FIRST), data=(FIRST.ctypes.data, False)))
    with pytest.raises(ValueError, match="misaligned"):
        detect_corners(gpu.to_device(FIRST).ravel()[1:401].view(np.float32).reshape(10, 10))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("height", [48, 47])
def test_the_luma_plane_of_a_pitched_nv12_surface(rig, on_device, height):
    frames = [frame[:height] for frame in scenes.pan(2, **SMALL)]
    klt, twin = FeatureTracker(10, channels="nv12"), FeatureTracker(10)
    klt.warm_up((64, height))
    for luma in frames:
        surface = scenes.noise((height + 24, 256))
        surface[:height, :64] = luma
        surface = (rig.to_device(surface) if on_device else surface)[:, :64]
        assert_corners(detect_corners(surface[:height]), luma)
        assert_corners(detect_corners(OnlyDlpack(surface), channels="nv12"), luma)
        assert digest(klt.update(surface, mask=luma > 9)) == digest(
            twin.update(luma, mask=luma > 9)
        )


def test_nv12_is_laid_out_as_opencv_has_it(rig):
    surface = cv2.cvtColor(scenes.colour_photo()[:150, :200], cv2.COLOR_BGR2YUV_I420)
    luma = cv2.cvtColor(surface, cv2.COLOR_YUV2GRAY_NV12)
    assert_corners(detect_corners(surface, channels="nv12"), luma)
    for wrong in (surface[:100], np.dstack([surface] * 3)):
        with pytest.raises(ValueError, match=r"nv12.*height \* 3 / 2"):
            detect_corners(wrong, channels="nv12")


def test_libraries_that_another_thread_is_still_importing(monkeypatch):
    for name in ("cupy", "torch", "jax"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert_corners(detect_corners(FIRST.tolist(), backend="cpu"), FIRST)


class OldTensor:
    """A CUDA tensor of PyTorch 2.4, whose array interface knows neither bool nor uint16."""

    requires_grad, layout, is_cuda = False, "strided", True

    def __init__(self, array, dtype=None):
        self._array, self.shape, self.dtype = array, array.shape, f"torch.{dtype or array.dtype}"
        self.element_size, self.get_device = lambda: array.dtype.itemsize, lambda: 0
        self.stride = lambda: tuple(step // array.dtype.itemsize for step in array.strides)
        self.data_ptr = lambda: array.__cuda_array_interface__["data"][0]

    @property
    def __cuda_array_interface__(self):
        raise KeyError(self.dtype)


def test_masks_and_deep_frames_of_an_old_pytorch(gpu, monkeypatch):
    streams = types.SimpleNamespace(current_stream=lambda _: types.SimpleNamespace(cuda_stream=0))
    old = types.SimpleNamespace(Tensor=OldTensor, strided="strided", bfloat16=None, cuda=streams)
    monkeypatch.setitem(sys.modules, "torch", old)
    monkeypatch.setitem(READERS, OldTensor, None)  # the fast path asks a real driver
    deep, mask = FIRST * np.uint16(257), scenes.checkerboard(FIRST.shape, 30) > 0
    frame, allowed = (OldTensor(gpu.to_device(array)[:, 1::2]) for array in (deep, mask))
    expected = detect_corners(deep[:, 1::2], mask=mask[:, 1::2])
    assert len(expected) and digest(detect_corners(frame, mask=allowed)) == digest(expected)
    with pytest.raises(TypeError, match=r"^image must be .* of float8_e5m2"):
        detect_corners(OldTensor(gpu.to_device(FIRST), "float8_e5m2"))


@on_a_gpu
def test_pytorch_tensors_in_any_form(gpu, torch):
    tensor = torch.from_numpy(FIRST)
    planes = (tensor.cuda() / 255).expand(3, -1, -1).requires_grad_()
    for form in (tensor, tensor.pin_memory(), tensor.cuda(), planes, tensor.cuda().to_sparse()):
        assert_corners(detect_corners(form, device=torch.device("cuda:0")), FIRST)
    assert_corners(detect_corners(tensor.cuda().bfloat16(), value_range=(0, 255)), FIRST)
    deep = torch.from_numpy(FIRST * np.uint16(257)).cuda()
    assert_corners(detect_corners(deep, mask=tensor.cuda() >= 0, value_range=(0, 65535)), FIRST)


@on_a_gpu
@pytest.mark.parametrize("how", ["current", "named", "dlpack"])
def test_a_tensor_that_a_pytorch_stream_writes_and_then_overwrites(gpu, torch, how):
    source, stream = torch.from_numpy(FIRST).cuda(), torch.cuda.Stream()
    late = torch.zeros_like(source)
    detect_corners(late).wait()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY)
        late.copy_(source)
        if how != "named":
            found = detect_corners(OnlyDlpack(late) if how == "dlpack" else late)
    if how == "named":
        found = detect_corners(late, stream=stream)
    assert how == "dlpack" or not found.done()
    with torch.cuda.stream(stream):
        late.zero_()
    assert_corners(found, FIRST)


@on_a_gpu
@pytest.mark.parametrize("take", ["from_dlpack", "as_tensor"])
def test_pytorch_reads_a_result_neither_early_nor_after_its_reuse(gpu, torch, take):
    images = [torch.from_numpy(image).cuda() for image in (FIRST, SECOND)]
    take = torch.from_dlpack if take == "from_dlpack" else lambda a: torch.as_tensor(a, device=0)
    take(detect_corners(images[1], 50).gpu.points).clone()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY)
        found = detect_corners(images[0], 50)
    with torch.cuda.stream(torch.cuda.Stream()):
        points = take(found.gpu.points)
        assert points.data_ptr() == found.gpu.points.data.ptr and not found.done()
        early = points.clone()
        torch.cuda._sleep(BUSY)
        late = points.clone()
    found.wait()
    del found, points
    for _ in range(3):
        memory_stats(), detect_corners(images[1], 50).wait()
    torch.cuda.synchronize()
    for copy in (early, late):
        np.testing.assert_array_equal(copy.cpu(), oracle.corners(FIRST, 50))


def slowly(jax):
    """The identity, after about a tenth of a second's work."""

    def function(array):
        matrix = jax.numpy.full((8192, 8192), array.ravel()[0], "f")
        for _ in range(40):
            matrix = jax.numpy.tanh(matrix @ matrix)
        return jax.numpy.where(matrix[1, 1] > 5, 0, array)

    return jax.jit(function)


@on_a_gpu
def test_jax_arrays_in_any_form(gpu, jax):
    image = jax.numpy.asarray(FIRST)
    assert_corners(detect_corners(image.T, device=jax.devices()[0]), FIRST.T)
    assert_corners(detect_corners(image.astype("bfloat16"), value_range=(0, 255)), FIRST)
    assert_corners(detect_corners(jax.device_put(FIRST, jax.devices("cpu")[0])), FIRST)
    assert_corners(detect_corners(image), FIRST)
    assert jax.jit(lambda x: x // 2, donate_argnums=0)(image).max() == FIRST.max() // 2


@on_a_gpu
@pytest.mark.parametrize("name", ["tracker", "orb", "flow", "motion"])
def test_jax_and_pytorch_take_every_field(gpu, jax, torch, name):
    call, *arrays = EVERY_CALL[name]
    result = call(*arrays)
    for field in dir(result.gpu):
        array = getattr(result.gpu, field)
        copied = jax.jit(lambda x: x[None])(jax.numpy.from_dlpack(array))
        np.testing.assert_array_equal(copied[0], array.get().astype(copied.dtype))
        np.testing.assert_array_equal(torch.from_dlpack(array).cpu(), array.get())


@pytest.mark.parametrize("name", ["tracker", "motion"])
def test_fields_are_aligned_as_jax_needs(gpu, name):
    call, *arrays = EVERY_CALL[name]
    on_gpu = call(*arrays).gpu
    assert {getattr(on_gpu, f).__cuda_array_interface__["data"][0] % 16 for f in dir(on_gpu)} == {0}


@on_a_gpu
def test_order_with_jax_both_ways(gpu, jax):
    delay, image, expected = slowly(jax), jax.numpy.asarray(FIRST), oracle.corners(FIRST, 50)
    delay(jax.numpy.from_dlpack(detect_corners(delay(image), 50).gpu.points)).block_until_ready()
    found = detect_corners(delay(image), 50)
    assert not found.done()
    points = delay(jax.numpy.from_dlpack(found.gpu.points))
    found.wait()
    del found
    for _ in range(3):
        memory_stats(), detect_corners(SECOND, 50).wait()
    np.testing.assert_array_equal(points, expected)
    flow = track_points(image, SECOND, points)
    np.testing.assert_allclose(flow.points, oracle.flow(FIRST, SECOND, expected)[0], atol=0.01)
