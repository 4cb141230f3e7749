"""Decode a video file on the GPU's video engine, through NVIDIA's PyNvVideoCodec.

The decoder writes every frame to the same surface, so one is valid only until the next packet goes
in. It writes on the stream that it was given, whatever the surface's interface says. So the decoder
gets a stream context to itself, and each frame's luma is copied out in that stream context's order.
"""

import collections
import contextlib
import importlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.bitstream import BitStreamFilterContext

from tracker._cuda.image.luma import copy_luma
from tracker._cuda.image.staging import fetched
from tracker._runtime import gpus
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.context import StreamContext
from tracker._runtime.device import LEGACY_STREAM
from tracker._runtime.errors import CudaError
from tracker._runtime.table import DeviceTable
from tracker._video import vpx
from tracker._video.demuxer import Coded, Demuxer
from tracker._video.orientation import Orientation
from tracker._video.pixels import orientation_of, own_depth
from tracker._video.sequence import Decoded, Decoder
from tracker._video.source import Broken, Truncated
from tracker._video.video_file import CpuDecoder, VideoFile

_ADVICE = "use the opencv decoder"
_ORIN = "sm_87"  # in a GPU's description; no other has that compute capability
_EPOCH = 2**48  # added to tokens, which an edit list makes negative

# FFmpeg's name, the library's, and the filters that put packets as the engine takes them.
_CODECS = {
    "h264": ("H264", "h264_mp4toannexb,extract_extradata"),
    "hevc": ("HEVC", "hevc_mp4toannexb,extract_extradata"),
    "av1": ("AV1", "extract_extradata"),
    "mpeg1video": ("MPEG1", "extract_extradata"),
    "mpeg2video": ("MPEG2", "extract_extradata"),
    "mpeg4": ("MPEG4", "mpeg4_unpack_bframes,extract_extradata"),
    "vc1": ("VC1", "extract_extradata"),
    "vp8": ("VP8", "null"),
    "vp9": ("VP9", "null"),
    "mjpeg": ("JPEG", "null"),
}


class GpuVideoFile(VideoFile):
    def __init__(self, path: Path, gpu: int | None) -> None:
        super().__init__(path)
        with Demuxer(path):  # a file that is no video needs no GPU to be refused
            self._runtime, self._library = gpus.get().runtime(gpu), load_library()

    @contextlib.contextmanager
    def decoder(self, demuxer: Demuxer) -> Iterator[Decoder]:
        with (
            self._runtime.private_context() as context,
            contextlib.closing(_GpuDecoder(self._library, context, demuxer)) as decoder,
        ):
            yield decoder

    def alike(self, first: DeviceTable, second: DeviceTable) -> bool:
        return np.array_equal(fetched(first, "luma"), fetched(second, "luma"))

    def hand_over(self, image: DeviceTable) -> Any:
        # Here and not in the decoder's thread, since it is the caller's streams that must wait.
        return image.view("luma", image.layout.columns["luma"].shape[0])


class _Format(NamedTuple):
    width: int
    height: int
    pixels: str


class _GpuDecoder:
    """The library raises only plain `Exception`s, and scales frames to the size that it met first.

    So a key frame with new headers is first decoded on the CPU, and a new format gets a new engine.
    """

    def __init__(self, library: Any, context: StreamContext, demuxer: Demuxer) -> None:
        self._library, self._context, self._name = library, context, demuxer.name
        stream, stated = demuxer.stream, demuxer.stream.codec_context
        self._codec = stated.codec.canonical_name
        if self._codec not in _CODECS:
            raise ValueError(f"nvdec does not support the codec of {self._name}; {_ADVICE}")
        if self._codec == "mjpeg":
            # The driver decodes JPEG on the legacy stream, and no other would wait for it.
            with context.runtime:
                context.move_to(LEGACY_STREAM)
        self._cpu = CpuDecoder(demuxer, threads=1)
        self._format = _Format(stated.width, stated.height, stated.pix_fmt or "yuv420p")
        self._orientation: Orientation | None = None
        with av.open(io.BytesIO(), "w", "null") as nowhere:
            filtered = nowhere.add_stream_from_template(stream, opaque=True)
            self._filter = BitStreamFilterContext(_CODECS[self._codec][1], stream, filtered)
            self._headers = filtered.codec_context.extradata or b""
        if self._codec not in ("h264", "mpeg1video", "mpeg2video", "mpeg4", "vc1"):
            self._headers = b""  # their key frames have their own
        # For the codecs whose headers cannot be had alone.
        self._sizer: Any = av.CodecContext.create(stated.name, "r")
        self._sizer.skip_frame, self._sizer.thread_count = "ALL", 1
        self._signature: object = None
        self._engine: Any = None
        self._running = self._started = False
        self._hidden: set[int] = set()
        # The engine mixes up the tokens of VP8 and VP9, whose frames come in their packets' order.
        self._due: collections.deque[int] = collections.deque()
        self._planes: dict[int, tuple[DeviceArray, int, int]] = {}  # by address

    @property
    def interlaced(self) -> bool:
        return self._cpu.interlaced

    def can_start_at(self, coded: Coded) -> bool:
        return self._cpu.can_start_at(coded)

    def finish(self, image: DeviceTable) -> DeviceTable:
        return image

    def decode(self, coded: Coded, token: int) -> list[Decoded]:
        if coded.partial:
            raise Truncated
        if coded.packet.is_discard:
            self._hidden.add(token)
        try:
            packets = self._filter.filter(_copy(coded.packet))
        except av.FFmpegError:
            raise Broken from None
        frames = []
        for packet in packets:
            if coded.packet.is_keyframe:
                frames += self._follow_format(coded, packet)
            data = bytes(packet) if self._running else self._headers + bytes(packet)
            if vpx.shows_an_earlier_frame(self._codec, data):  # which the engine would leave out
                raise ValueError(
                    f"nvdec does not support VP9 that shows frames which it coded earlier, "
                    f"as {self._name} does; {_ADVICE}"
                )
            if self._codec in vpx.CODECS and vpx.shows_a_frame(self._codec, data):
                self._due.append(token)
            self._running = True
            frames += self._feed(np.frombuffer(data, np.uint8), token)
        return frames

    def drain(self) -> list[Decoded]:
        running, self._running = self._running, False
        frames = self._feed(None, 0) if running else []
        if running and not self._started:
            raise self._refusal("it gives no frame")
        frames += [Decoded(token, None) for token in self._due]
        self._due.clear()
        return frames

    def close(self) -> None:
        """Free the surfaces now, though a traceback may keep this object for long."""
        with self._context.runtime:
            if self._context.last_work is not None:
                self._context.last_work.wait()
            self._engine, self._planes = None, {}

    def _follow_format(self, coded: Coded, filtered: "av.Packet[Any]") -> list[Decoded]:
        signature = self._signature
        if filtered.has_sidedata("new_extradata"):
            signature = bytes(filtered.get_sidedata("new_extradata"))
        elif _CODECS[self._codec][1] == "null":
            try:
                self._sizer.decode(filtered)
            except av.FFmpegError:
                raise Broken from None
            signature = self._sizer.width, self._sizer.height, self._sizer.pix_fmt
        if signature == self._signature and self._orientation is not None:
            return []
        self._signature, frame = signature, self._cpu.alone(coded)
        if frame is None:
            return []
        self._orientation = self._orientation or orientation_of(frame)
        if (found := _Format(frame.width, frame.height, frame.format.name)) == self._format:
            return []
        frames = self.drain()
        self.close()
        self._format = found
        return frames

    def _feed(self, data: "np.ndarray[Any, Any] | None", token: int) -> list[Decoded]:
        """Return the frames that a packet completes; with none, all that are left."""
        context, device = self._context, self._context.runtime.device
        packet = self._library.PacketData()
        if data is not None:
            packet.bsl_data, packet.bsl, packet.pts = data.ctypes.data, len(data), token + _EPOCH
        with context.runtime:
            try:
                self._engine = self._engine or self._library.CreateDecoder(
                    gpuid=device.index,
                    codec=getattr(self._library.cudaVideoCodec, _CODECS[self._codec][0]),
                    cudacontext=device.context,
                    cudastream=context.handle,
                    usedevicememory=True,
                )
                surfaces = self._engine.Decode(packet)
            except Exception as error:
                raise self._refusal(_cause(error)) from error
        self._started |= bool(surfaces)
        frames = []
        for surface in surfaces:
            shown = self._due.popleft() if self._due else surface.getPTS() - _EPOCH
            if shown in self._hidden:
                self._hidden.remove(shown)
                continue
            # The engine may idle between two packets, and a surface's interface is slow to read.
            if (address := surface.GetPtrToPlane(0)) not in self._planes:
                self._planes[address] = self._plane(surface)
            frames.append(Decoded(shown, copy_luma(context, *self._planes[address])))
        return frames

    def _plane(self, surface: Any) -> tuple[DeviceArray, int, int]:
        """Return the arguments of `copy_luma`. Of deep YUV, it takes the upper bytes."""
        width, height, name = self._format
        pixels, planes = av.VideoFormat(name), surface.cuda()
        if pixels.is_rgb and (len(planes) != 3 or self._codec == "mjpeg"):
            raise self._refusal("its colours are not YUV")
        interface = planes[0].__cuda_array_interface__
        (rows, columns, _), step = interface["shape"], np.dtype(interface["typestr"]).itemsize
        # Strides, and the distances between planes, are in samples. The standard is bytes.
        row = interface["strides"][0] * step // interface["strides"][1]
        bits = own_depth(pixels) or 8
        plane = DeviceArray(
            interface["data"][0] + (step - 1 if bits == 8 else 0),
            (min(height, rows), min(width, columns)),  # an odd width is padded
            (row, step),
            np.dtype(np.uint8 if bits == 8 else np.uint16),
            self._context.handle,
            gpu=self._context.runtime.device.index,
        )
        return (
            _oriented(plane, self._orientation or Orientation()),
            bits,
            rows * row * pixels.is_rgb,
        )

    def _refusal(self, cause: str) -> Exception:
        if re.search(r"out of memory|OUT_OF_MEMORY|returned error 2\b", cause):
            return MemoryError(f"the GPU has no memory left to decode {self._name}")
        if self._started:
            return ValueError(f"nvdec cannot decode the rest of {self._name}: {cause}; {_ADVICE}")
        width, height, _ = self._format
        return ValueError(
            f"nvdec on this GPU does not support the codec, bit depth, chroma format or size of "
            f"{self._name} ({_CODECS[self._codec][0]}, {width}x{height}); {_ADVICE}"
        )


def _copy(packet: "av.Packet[Any]") -> "av.Packet[Any]":
    """A filter empties the packet that it is given."""
    copy: av.Packet[Any] = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe = packet.is_keyframe
    if packet.has_sidedata("new_extradata"):
        copy.set_sidedata(packet.get_sidedata("new_extradata"))
    return copy


def _oriented(plane: DeviceArray, orientation: Orientation) -> DeviceArray:
    if orientation.transposed:
        plane = plane.transpose((1, 0))
    (height, width), (row, column), address = plane.shape, plane.strides, plane.address
    if orientation.upside_down:
        address, row = address + (height - 1) * row, -row
    if orientation.mirrored:
        address, column = address + (width - 1) * column, -column
    return plane._replace(address=address, strides=(row, column))


def load_library() -> Any:
    if (only := gpus.get().only) is not None and _ORIN in only.device.description:
        raise CudaError(
            f"nvdec needs PyNvVideoCodec, which does not support Jetson Orin; {_ADVICE}"
        )
    os.environ.setdefault("LOGGER_LEVEL", "FATAL")  # or it prints remarks to standard output
    try:
        return importlib.import_module("PyNvVideoCodec")
    except ModuleNotFoundError:
        advice = 'run `pip install ".[nvdec]"` in the gpu-feature-tracker source folder'
        raise CudaError(f"the nvdec decoder needs PyNvVideoCodec; {advice}") from None
    except Exception as error:
        if "Driver version is too old" in str(error):
            raise CudaError(
                "the NVIDIA driver is too old for PyNvVideoCodec, which needs 530.41 on Linux or "
                f"531.61 on Windows; update it, or {_ADVICE}"
            ) from error
        raise CudaError(
            f"PyNvVideoCodec cannot start: {_cause(error)}. It needs the driver's video libraries; "
            "a container gets them with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
        ) from error


def _cause(error: Exception) -> str:
    """The one useful line of the library's message."""
    labelled = re.search(r"Error Type : (.+)", str(error))
    return labelled[1].strip() if labelled else str(error).strip().partition("\n")[0]
