"""Open a video file or an address with PyAV, and take its video packets."""

import contextlib
import errno
import itertools
import re
import ssl
import time
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
from av.stream import Disposition

from tracker._inputs.images import MAX_SIDE
from tracker._video.addresses import Address
from tracker._video.integrity import MAX_PLAUSIBLE_FRAMES, Audit, frame_rate
from tracker._video.source import Broken, check_size

DECODER_OPTIONS = {"max_pixels": str(MAX_SIDE**2)}

# Before version 19, PyAV by default refuses a file with a tag that is not UTF-8.
ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)

# FFmpeg renders text files as a terminal would show them, and calls that a video.
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")

_MAX_DELAY = 2  # frames from decoding to display, as taken where a packet does not say
_JITTER_SECONDS = 0.5
_SEEK_PACKETS = 1000  # how far short of its aim a seek may land
_WITHOUT_INDEX = ("mpegts", "mpeg")  # whose times may also go back, so a byte is a surer aim

# MP4, AVI and Matroska. An MP4 whose recorder stopped before writing the index does not open.
_SIGNATURE = re.compile(rb"....(ftyp|moov|mdat|wide)|RIFF....AVI |\x1a\x45\xdf\xa3", re.DOTALL)


class Disconnected(Broken):
    """Its arguments are the class of the caller's error, and the cause."""


class Coded(NamedTuple):
    """A packet of video."""

    packet: "av.Packet[Any]"
    stamp: int  # when it is shown, in the stream's time base; it runs on across a join
    joined: bool  # whether another recording begins here
    partial: bool  # whether the file ends inside it
    listed_key: bool = False  # whether the index begins with it, as a key frame


class Spot(NamedTuple):
    """What a packet is found again by."""

    position: int | None
    size: int
    pts: int | None
    dts: int | None
    stamp: int

    @classmethod
    def of(cls, coded: Coded) -> "Spot":
        packet = coded.packet
        return cls(packet.pos, packet.size, packet.pts, packet.dts, coded.stamp)


class Demuxer(contextlib.AbstractContextManager["Demuxer"]):
    def __init__(self, source: Path | Address) -> None:
        self.name = str(source)
        self._address = source if isinstance(source, Address) else None
        self._file = source if isinstance(source, Path) and source.is_file() else None
        self._lacks_size = False
        self._container = container = self._open(source)
        try:
            self.stream = self._choose_stream()
        except ValueError:
            container.close()
            raise
        self.audit = Audit(container, self.stream, self._file)
        flags = container.format.flags & cast(Any, av.format.Flags.no_timestamps).value
        self._has_times = not flags and not container.format.name.endswith(("_pipe", "mpjpeg"))
        self.can_reopen = self._file is not None or bool(self._address and container.duration)
        self.is_endless = container.format.name == "rtsp" and not container.duration
        rate = frame_rate(self.stream)
        self.fps = float(rate) if rate else None
        self._tick = self.stream.time_base or Fraction(1)
        self.period = round(1 / (rate or 25) / self._tick) or 1  # of a frame, in ticks
        self.frame_count = self._stated_count()

    def __exit__(self, *exception: object) -> None:
        self.audit.framing.close()
        self._container.close()

    def seconds(self, ticks: int) -> float | None:
        return ticks * self._tick.numerator / self._tick.denominator if self._has_times else None

    def _open(self, source: Path | Address) -> "av.container.InputContainer":
        if isinstance(source, Path):
            # The prefix makes FFmpeg take any name literally. The list binds playlists too.
            url, timeout = f"file:{source.absolute()}", None
            options = {"protocol_whitelist": "file,crypto,data", "pattern_type": "none"}
            if self._file:  # or a transport stream with long padding loses its last frames
                options["resync_size"] = str(2**31 - 1)
        else:
            url, timeout, options = source.url, source.timeout, _network_options()
        # Most options are for one format or protocol. Each time, as the caller may reset filters.
        warnings.filterwarnings("ignore", ".* did not use these options", module=__name__)
        began = time.monotonic()
        try:
            container: av.container.InputContainer = av.open(
                url,
                container_options=options,
                options=DECODER_OPTIONS,
                timeout=timeout,
                **ANY_TAGS,
            )
            return container
        except av.FFmpegError as error:
            if timeout and time.monotonic() - began >= timeout:  # RTSP and TLS name another cause
                failure: Exception = TimeoutError(
                    f"cannot open {self.name}: no data came for {timeout:g} s"
                )
            else:
                failure = self._cannot_open(error)
        raise failure  # outside the handler, since PyAV's error holds the whole address

    def _cannot_open(self, error: av.FFmpegError) -> Exception:
        if isinstance(error, MemoryError):
            return ValueError(f"{self.name} is damaged: its header asks for too much memory")
        if self._address and not isinstance(error, av.InvalidDataError):
            kind, cause = self._network_fault(error)
            if error.errno == errno.EIO:  # which is all that FFmpeg says
                secure = self._address.url.startswith(("https", "rtsps"))
                cause = "the host is unknown or hung up"
                cause += ", or its certificate is not trusted" if secure else ""
            return kind(f"cannot open {self.name}: {cause}")
        if self._file:
            with self._file.open("rb") as file:
                if _SIGNATURE.match(file.read(12)):
                    return ValueError(
                        f"{self.name} is truncated, and none of its frames can be read"
                    )
        return self.no_video()

    def no_video(self, damaged: bool = False) -> ValueError:
        if self._lacks_size:  # FFmpeg forgets a size that it will not decode
            limit = f"{MAX_SIDE:,} pixels a side"
            return ValueError(f"{self.name} is not a video, is damaged, or has frames over {limit}")
        either = "damaged, or is " if damaged else ""
        return ValueError(f"{self.name} is {either}not a video that FFmpeg can decode")

    def _network_fault(self, error: av.FFmpegError) -> tuple[type[OSError], str]:
        assert self._address is not None
        if isinstance(error, av.ExitError | TimeoutError):
            return TimeoutError, f"no data came for {self._address.timeout:g} s"
        return OSError, str(error.strerror)

    def _choose_stream(self) -> av.VideoStream:
        """Take the first that is no cover picture: dashcams and phones put the main one first."""
        stills = Disposition.attached_pic | Disposition.timed_thumbnails
        for stream in self._container.streams.video:
            codec = stream.codec_context
            if codec and not stream.disposition & stills and codec.name not in _TEXT_CODECS:
                check_size(self.name, codec.width, codec.height)
                self._lacks_size = not codec.width
                return stream
        raise self.no_video()

    def _stated_count(self) -> int | None:
        stream, container = self.stream, self._container
        count, listed = stream.frames, stream.index_entries
        if self.audit.kind == "mov" and listed:
            count = sum(not entry.is_discard for entry in listed)
        elif self.audit.kind == "avi" and listed and listed[-1].timestamp + self.period >= count:
            count = len(listed)  # without the dropped frames
        elif not count and self.fps and self._has_times:
            if stream.duration:
                count = round(stream.duration * self._tick * self.fps)
            elif container.duration:
                late = (container.start_time or 0) if self.audit.kind == "matroska" else 0
                count = round((container.duration - late) / av.time_base * self.fps)
        return count if 1 <= count <= MAX_PLAUSIBLE_FRAMES else None

    def packets(self, start: Spot | None = None) -> Iterator[Coded]:
        """Yield the video's packets in the order of decoding, or raise `Broken` at a loss.

        From a `start`, which an earlier reading has passed, losses are not looked for again.
        """
        offset = end = marked = 0
        stamp, due = -self.period, None
        for packet in self._seek(start) if start else self.audit.checked(self._demux()):
            given = packet.dts if packet.pts is None or self.audit.kind == "avi" else packet.pts
            stamp, before = stamp + self.period if given is None else given, due
            if start and before is None:
                offset = start.stamp - stamp
            due = stamp - _MAX_DELAY * self.period if packet.dts is None else packet.dts
            # Time goes back where files were joined, and where a camera's clock is set.
            back = 0 if before is None or packet.is_discard else float((before - due) * self._tick)
            reset = back > _JITTER_SECONDS and stamp + offset < end
            joined = (back > 0 and marked > 0) or (reset and packet.is_keyframe)
            if joined or reset:
                offset = end - stamp
            # A transport stream's packets are marked just before a break in their count.
            marked = 2 if packet.is_corrupt else max(marked - 1, 0)
            after = stamp + offset + (packet.duration or self.period)
            end = after if before is None else max(end, after)
            listed = before is None and self._is_listed_key(packet)
            yield Coded(packet, stamp + offset, joined, self.audit.is_cut and not start, listed)

    def _seek(self, spot: Spot) -> Iterator["av.Packet[Any]"]:
        """Yield the video's packets from that one on. Containers differ in what they seek by."""
        by_time = [(stamp, False) for stamp in (spot.pts, spot.dts) if stamp is not None]
        by_byte = [] if spot.position is None else [(spot.position, True)]
        has_index = self._has_times and self.audit.kind not in _WITHOUT_INDEX
        for aim, is_byte in by_time + by_byte if has_index else by_byte + by_time:
            try:
                self._container.seek(aim, stream=self.stream, unsupported_byte_offset=is_byte)
            except av.FFmpegError:
                continue
            packets = (each for each in self._demux() if each.stream is self.stream)
            for packet in itertools.islice(packets, _SEEK_PACKETS):
                if (packet.pos, packet.size) == spot[:2] and (is_byte or packet.pts == spot.pts):
                    yield packet
                    yield from packets
                    return
                if spot.position is not None and (packet.pos or 0) > spot.position:
                    break
        raise Broken

    def _is_listed_key(self, first: "av.Packet[Any]") -> bool:
        """FFmpeg goes by a packet's content, so a damaged key frame looks like a late start."""
        keys = [entry.timestamp for entry in self.stream.index_entries[:2] if entry.is_keyframe]
        stamp = first.pts if self.audit.kind == "matroska" else first.dts
        lists_all = len(keys) == 2 and keys[1] - keys[0] < 2 * self.period
        return keys[:1] == [stamp] and not lists_all

    def _demux(self) -> Iterator["av.Packet[Any]"]:
        try:
            # The empty packets at the end are PyAV's own.
            yield from (packet for packet in self._container.demux() if packet.size)
            if not self.is_endless:
                return
            failure: Broken = Disconnected(OSError, "the server ended the stream")
        except av.FFmpegError as error:
            if self._address and not isinstance(error, av.InvalidDataError):
                failure = Disconnected(*self._network_fault(error))
            else:
                failure = Broken()
        raise failure


def _network_options() -> dict[str, str]:
    options = {
        "protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp,crypto,data",
        "rtsp_flags": "prefer_tcp",  # over UDP, a busy reader loses packets
        "http_persistent": "0",  # or FFmpeg 9.1 aborts if a playlist's last segment is missing
        "tls_verify": "1",
    }
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    return options
