"""A stand-in for PyNvVideoCodec on PyAV, with the habits that the real one shows on a GPU.

It takes packets with their headers in line. Frames come four packets late, and damage is concealed.
Each call overwrites the surfaces of the call before, on the stream that the decoder was given.
That stream does not wait for a JPEG's pixels, which arrive on the legacy stream.
VP8 and VP9 frames have the wrong times, and VP9's one-byte packets give no frame.
Strides and the offsets of planes count samples, an odd width is padded, and deep samples fill 16
bits from the top.
"""

import contextlib
import ctypes
from types import SimpleNamespace

import av
import numpy as np

from tests.emulator.memory import POISON, Allocation, host_view
from tracker._runtime.device import LEGACY_STREAM

_DELAY, _NARROWEST = 4, 48
_CODECS = {
    "H264": "h264",
    "HEVC": "hevc",
    "AV1": "libdav1d",
    "MPEG2": "mpeg2video",
    "MPEG4": "mpeg4",
    "VP8": "vp8",
    "VP9": "vp9",
    "JPEG": "mjpeg",
}


def stored_planes(frame):
    """The full-size planes of a decoded frame, as the file stores them."""
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return np.array(
        [
            np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
            if plane.width == frame.width
        ]
    )


def stored_luma(path):
    with av.open(str(path)) as container:
        return [stored_planes(frame)[0] for frame in container.decode(video=0)]


class Decoder:
    def __init__(self, driver, gpuid, codec, cudacontext, cudastream, usedevicememory):
        assert cudacontext == driver.open(gpuid).context and usedevicememory
        self._legacy = driver.open(gpuid).stream_of(LEGACY_STREAM)
        self._stream = driver.open(gpuid).stream_of(cudastream)
        self._waiting, self._surfaces = [], []
        self._name, self._codec, self._size = codec, None, None

    def Decode(self, packet):
        self._codec = self._codec or av.CodecContext.create(self._name, "r")
        given = None
        if packet.bsl == 1:
            return []
        if packet.bsl:
            given = av.Packet(packet.bsl)  # with the padding that FFmpeg reads
            given.update(ctypes.string_at(packet.bsl_data, packet.bsl))
            given.pts = packet.pts
        with contextlib.suppress(av.FFmpegError):
            self._waiting += self._codec.decode(given)
        if 0 < self._codec.width < _NARROWEST:
            raise Exception("HandleVideoSequence : \nError Type : cuvidCreateDecoder failed\n")
        if not packet.bsl:
            self._codec = None
        due = len(self._waiting) - (_DELAY if packet.bsl else 0)
        return [self._show(index, self._waiting.pop(0)) for index in range(due)]

    def _show(self, index, frame):
        self._size = self._size or (frame.width, frame.height)
        if (frame.width, frame.height) != self._size:
            raise Exception("Error Type : Reconfigure Not supported\n")
        planes = stored_planes(frame)
        planes <<= 8 * planes.itemsize - frame.format.components[0].bits
        planes = np.pad(planes, ((0, 0), (0, 0), (0, frame.width % 2)), constant_values=POISON)
        if index == len(self._surfaces):
            self._surfaces.append(Allocation(planes.nbytes))
        address = self._surfaces[index].address
        arrived = np.zeros_like(planes)
        source = self._legacy if self._name == "mjpeg" else self._stream
        source.enqueue(lambda: np.copyto(arrived, planes))
        self._stream.enqueue(
            lambda: np.copyto(host_view(address, planes.shape, planes.dtype), arrived)
        )
        interfaces = [
            {
                "shape": [*plane.shape, 1],
                "strides": [plane.shape[1], 1, 1],
                "typestr": f"|u{plane.itemsize}",
                "stream": 2,
                "data": (address + number * plane.size, False),
            }
            for number, plane in enumerate(planes)
        ]
        return SimpleNamespace(
            cuda=lambda: [SimpleNamespace(__cuda_array_interface__=each) for each in interfaces],
            GetPtrToPlane=lambda _: address,
            getPTS=lambda: frame.pts - 40 * self._name.startswith("vp"),
        )


def library(driver):
    return SimpleNamespace(
        cudaVideoCodec=SimpleNamespace(**_CODECS),
        PacketData=lambda: SimpleNamespace(bsl=0, bsl_data=0, pts=0),
        CreateDecoder=lambda **named: Decoder(driver, **named),
    )
