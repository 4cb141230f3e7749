"""A stand-in for PyNvVideoCodec on cv2, with the habits that the real one shows on a GPU.

Frames come four packets late. Each call overwrites the surfaces of the call before, on the stream
that the decoder was given. Strides count samples, an odd width is padded, and a packet that cannot
be parsed comes as an empty one.
"""

import os
from types import SimpleNamespace

import cv2
import numpy as np

from tests.emulator.memory import POISON, Allocation, host_view

_DELAY, _NARROWEST = 4, 48
_CODECS = {"FMP4": "MPEG4", "h264": "H264", "hevc": "HEVC", "VP90": "VP9", "MJPG": "JPEG"}


def stored_luma(path):
    """Each frame's luma plane as an 8-bit file stores it, or None where decoding fails."""
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_CONVERT_RGB, 0])
    return _read_all(capture, lambda plane: plane)


def _ten_bit_luma(path):
    def widened(frame):
        return np.uint16(64 + 876 / 255 * cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)) << 6

    return _read_all(cv2.VideoCapture(path), widened)


def _read_all(capture, convert):
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    frames = [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))]
    while frames and frames[-1] is None:
        frames.pop()
    return [None if frame is None else convert(frame) for frame in frames]


class Demuxer:
    def __init__(self, filename):
        path = os.fsdecode(filename)
        code = int(cv2.VideoCapture(path).get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little").decode()
        wide = code == "hevc"
        self._planes = _ten_bit_luma(path) if wide else stored_luma(path)
        height, width = self._planes[0].shape[:2]
        self.Width, self.Height = lambda: width, lambda: height
        self.GetNvCodecId = lambda: SimpleNamespace(name=_CODECS.get(code, "???"))

    def __iter__(self):
        for plane in [*self._planes, None]:
            yield SimpleNamespace(bsl=int(plane is not None), plane=plane)


class Decoder:
    def __init__(self, driver, gpuid, codec, cudacontext, cudastream, usedevicememory):
        assert cudacontext == driver.open(gpuid).context and usedevicememory
        if codec.name == "???":
            raise Exception("NvDecoder : \nError code : 300\nError Type : cuvidCreateVideoParser\n")
        self._stream, self._waiting, self._surfaces = driver.streams[cudastream], [], []

    def Decode(self, packet):
        if packet.bsl:
            if packet.plane.shape[1] < _NARROWEST:
                raise Exception("HandleVideoSequence : \nError Type : cuvidCreateDecoder failed\n")
            self._waiting.append(packet.plane)
        due = len(self._waiting) - (_DELAY if packet.bsl else 0)
        return [self._show(index, self._waiting.pop(0)) for index in range(due)]

    def _show(self, index, plane):
        plane = np.pad(plane, ((0, 0), (0, plane.shape[1] % 2)), constant_values=POISON)
        if index == len(self._surfaces):
            self._surfaces.append(Allocation(plane.nbytes))
        address = self._surfaces[index].address
        self._stream.enqueue(lambda: np.copyto(host_view(address, plane.shape, plane.dtype), plane))
        interface = {
            "shape": [*plane.shape, 1],
            "strides": [plane.shape[1], 1, 1],
            "typestr": f"|u{plane.itemsize}",
            "stream": 2,
            "data": (address, False),
        }
        return SimpleNamespace(
            cuda=lambda: [SimpleNamespace(__cuda_array_interface__=interface)],
            GetPtrToPlane=lambda _: address,
            framesize=lambda: plane.nbytes * 3 // 2,
        )


def library(driver):
    return SimpleNamespace(
        CreateDemuxer=Demuxer, CreateDecoder=lambda **named: Decoder(driver, **named)
    )
