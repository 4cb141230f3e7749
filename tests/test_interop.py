"""Arrays of other libraries."""

import numpy as np
import pytest

from tests import oracle, scenes
from tracker import detect_corners

on_a_gpu = pytest.mark.parametrize("gpu", ["cuda"], indirect=True)


class OnlyDlpack:
    def __init__(self, array, device):
        self._array, self._device = array, device

    def __dlpack_device__(self):
        return self._device, 0

    def __dlpack__(self, **options):
        export = getattr(self._array, "__dlpack__", None)
        return self._array if export is None else export(**options)


def test_dlpack_alone_is_enough(gpu):
    image = scenes.pan(1)[0]
    for array in (OnlyDlpack(image, 1), OnlyDlpack(gpu.to_device(image), 2)):
        np.testing.assert_array_equal(detect_corners(array).points, oracle.corners(image))


@on_a_gpu
def test_pytorch(gpu):
    torch = pytest.importorskip("torch")
    image = scenes.pan(1)[0]
    expected, tensor = oracle.corners(image), torch.from_numpy(image)
    planes = (tensor.cuda() / 255).expand(3, -1, -1).requires_grad_()
    for form in (tensor, tensor.cuda(), planes):
        np.testing.assert_array_equal(detect_corners(form).points, expected)
    source = tensor.cuda()
    late = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        found = detect_corners(late.copy_(source))
        late.zero_()
    np.testing.assert_array_equal(found.points, expected)


@on_a_gpu
def test_jax(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    image = scenes.pan(1)[0]
    found = detect_corners(jnp.asarray(image).T)
    np.testing.assert_array_equal(found.points, oracle.corners(image.T.copy()))
