"""Tell whether a demuxer has lost packets, by comparing them with what the container states.

FFmpeg ends a truncated file as it ends a whole one, and passes over damage to the next packet that
it recognises. A shortfall of frames alone proves nothing: edit lists, long sound tracks and
variable rates all give one. So where bytes of a file belong to no packet, the first few of them
are looked at too.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import av
from av.stream import Disposition

from tracker._video.framing import Framing
from tracker._video.source import Broken, Truncated

Packet: TypeAlias = "av.Packet[Any]"

# A recorder that cannot seek back leaves a placeholder such as 2**30 for the count.
MAX_PLAUSIBLE_FRAMES = 2**30 - 1

_SECTOR = 512
_TAIL = 4096
_MAX_EXAMINED = 2**24  # bytes
_TRANSPORT_STREAMS = ("mpegts", "hls")
_TS_PACKET_SIZES = (188, 192, 204)
_NEW_RECORDING_SECONDS = 10  # FFmpeg, too, takes a longer jump for a discontinuity
_TRIAL_PACKETS = 16  # a sign of damage that shows this early is only a habit of the recorder

# The most bytes between two packets, and how a longer gap begins: as padding, an index or tags.
_GAPS = {
    "avi": (16, rb".?(JUNK|LIST|RIFF|idx1|ix\d\d|\d\d[a-z]{2})"),
    "matroska": (
        56,
        rb"\xec.{1,8}\0{4}|.{0,24}(\x1aE\xdf\xa3|\x1cS\xbbk|\x12T\xc3g|\x10C\xa7p|\x11M\x9bt)",
    ),
}
_CUES = b"\x1cS\xbbk"
_AFTER_AVI = rb".?(\d\dd[bc]\0\0\0\0|idx1|ix\d\d)"  # a dropped frame, or the index
# What shows that the last packet is whole, where the container states no length.
_LAST_BYTES = {
    "gif": rb"(?s)(\0;(\0*|.{0,256})|[^\0]\0)\Z",  # some lack the semicolon, or go on after it
    "mjpeg": rb"\xff\xd9",
    "jpeg_pipe": rb"\xff\xd9",
}
_AFTER_FRAGMENTS = rb"\Z|.{4}(?!moof|mdat)[a-z]{4}"


class Audit:
    def __init__(
        self, container: "av.container.InputContainer", stream: av.VideoStream, file: Path | None
    ) -> None:
        self._container, self._stream, self._file = container, stream, file
        self.kind = container.format.name.partition(",")[0]
        self.framing = Framing(self.kind, file)
        self.is_cut = False  # whether the file ends inside the packet last given
        self._period = 1 / float(frame_rate(stream) or 25)
        self._last: Packet | None = None  # of video
        self._timed: Packet | None = None  # the last with a time and a position
        self._rewound = False  # whether its time has gone back
        self._count = 0  # of video
        self._ends_short = False  # whether the last packet of any stream is shorter than stated
        self._position = self._byte = 0  # where the last packet of any stream begins, and all end
        self._ends: dict[int, float] = {}  # in seconds, for each stream

    def checked(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Yield the video's packets, given those of all streams."""
        video = self._followed(packets)
        if self._stream.codec_context.name in ("h264", "hevc"):
            video = _without_holes(video)
        if self.kind in _TRANSPORT_STREAMS:
            yield from self._continuous(video)
        else:
            for packet in video:
                if packet.is_corrupt:  # shorter than stated
                    if next(video, None):
                        raise Broken
                    self.is_cut = True
                yield packet
        if self.is_cut or self._falls_short():
            has_index = self.kind == "matroska" and _CUES in self._tail()
            raise Broken if has_index else Truncated

    def ends_blank(self) -> bool:
        """Recognise a download or copy that reserved the whole file and never filled it."""
        return self._file is not None and not any(self._tail())

    def _tail(self) -> bytes:
        return self._bytes(max(self._size() - _TAIL, 0), _TAIL)

    def _size(self) -> int:
        return self._file.stat().st_size if self._file else 0

    def _bytes(self, start: int, count: int) -> bytes:
        if self._file is None:
            return b""
        with self._file.open("rb") as file:
            file.seek(start)
            return file.read(count)

    def _goes_on_with(self, pattern: bytes) -> bool:
        return not self._file or bool(re.match(pattern, self._bytes(self._byte, 32), re.DOTALL))

    def _followed(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Damage mostly begins inside a packet, so in a file each waits until the next is found."""
        held = None
        for packet in packets:
            stream = packet.stream
            if stream.disposition & Disposition.attached_pic:
                continue
            self.framing.check_before(packet.pos or 0)
            self._advance(packet)
            self._ends_short = packet.is_corrupt
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = (stamp + (packet.duration or 0)) * float(packet.time_base)
                self._ends[stream.index] = max(end, self._ends.get(stream.index, end))
            if stream is not self._stream:
                continue
            if self.kind in _TRANSPORT_STREAMS and None not in (packet.dts, packet.pos):
                self._check_jump(self._timed or packet, packet)
                self._timed = packet
            self._count, self._last = self._count + 1, packet
            if held is not None:
                yield held
            if self._file:
                held = packet
            else:
                yield packet
        self.framing.check_end()
        # Other containers mark a short packet.
        is_suspect = self.kind in ("mpegts", *_LAST_BYTES) or self.ends_blank()
        if held is not None and not (is_suspect and self._falls_short()):
            yield held

    def _advance(self, packet: Packet) -> None:
        position, size = packet.pos, packet.size
        if self.kind == "matroska":  # a position is that of a header, which sound packets may share
            if packet.has_sidedata("matroska_block_additional"):  # such as alpha
                size += packet.get_sidedata("matroska_block_additional").data_size
            size += 1 if position == self._position else 4
        if position is None or position == self._position:
            self._byte += size
            return
        if self.kind in _GAPS and self._byte:
            room, usual = _GAPS[self.kind]
            if position - self._byte > room and not self._goes_on_with(usual):
                raise Broken
            # Bytes were taken out, and the last packet has run over into this one.
            overlaps = self._position < position < self._byte - room
            if overlaps and self._last is not None and self._last.pos == self._position:
                raise Broken
        self._position, self._byte = position, max(self._byte, position + size)

    def _check_jump(self, before: Packet, after: Packet) -> None:
        step = _step(before, after)
        self._rewound |= step < 0
        if step < 1.75 * self._period or (after.is_keyframe and step > _NEW_RECORDING_SECONDS):
            return
        if self.kind == "mpegts" and not self._packet_sizes(before.pos or 0, after.pos or 0):
            raise Broken

    def _packet_sizes(self, start: int, end: int) -> list[int]:
        """Return the sizes by which a stretch is a transport stream, whose packets begin with G."""
        data = self._bytes(start, min(max(end - start, 0), _MAX_EXAMINED))
        return [n for n in _TS_PACKET_SIZES if not data[4 * (n == 192) :: n].strip(b"G")]

    def _continuous(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """A transport stream counts its own packets, and FFmpeg marks a frame just before a miss.

        The count also breaks where two files were joined, and some recorders keep none.
        """
        held: list[Packet] = []
        unmarked = 0
        for packet in packets:
            if held or packet.is_corrupt:
                held.append(packet)
            else:
                unmarked += 1
                yield packet
            if sum(each.dts is not None for each in held) == 3 or len(held) > _TRIAL_PACKETS:
                if not self._is_join(held, counted=unmarked > 2):
                    raise Broken
                yield from held
                held = []
        yield from held

    def _is_join(self, packets: list[Packet], counted: bool) -> bool:
        steps = [
            _step(*pair) for pair in pairwise(each for each in packets if each.dts is not None)
        ] or [0]
        restarts = any(each.is_keyframe for each in packets[1:])
        if min(steps) < 0 or (restarts and max(steps) > _NEW_RECORDING_SECONDS):
            return True
        return max(steps) < 1.75 * self._period and (restarts or not counted)

    def _falls_short(self) -> bool:
        stream, last, rest = self._stream, self._last, self._size() - self._byte
        if last is None:
            return bool(stream.frames or self._container.duration)
        if self.kind in ("avi", "flv") and self._ends_short:
            return True
        if self.kind == "yuv4mpegpipe":
            return rest > 0
        if self.kind in _LAST_BYTES:
            return not re.search(_LAST_BYTES[self.kind], bytes(last))
        if self.kind == "mov":
            if self._lacks_listed_frames():
                return True
            return self._count > stream.frames and not self._ends_with_a_fragment()
        if self.kind == "avi":  # which numbers its frames, dropped ones too
            short = (last.dts or 0) + 1 < stream.frames <= MAX_PLAUSIBLE_FRAMES
            ends_well = self._file and self._goes_on_with(_AFTER_AVI)
            return short and (not ends_well or self._lacks_listed_frames())
        if self.kind == "hls":  # FFmpeg passes over a segment that it cannot fetch
            late = (self._container.start_time or 0) / av.time_base
            slack = 0.25 + 0.05 * (self._container.duration or 0) / av.time_base  # for rounding
            return not self._rewound and self._missing_seconds() + late > slack
        if self.kind == "mxf" or (self.kind in ("asf", "ivf") and self.ends_blank()):
            return self._lacks_stated_frames(last)
        if self.kind == "mpegts" and self._file and self._timed:
            start, end = self._timed.pos or 0, self._size()
            # A recorder's padding follows a whole frame, but a reserved file is blank anywhere.
            if bytes(last).endswith(b"\0") and not any(self._tail()[-max(_TS_PACKET_SIZES) :]):
                end = start + len(self._bytes(start, _MAX_EXAMINED).rstrip(b"\0"))
            if sizes := self._packet_sizes(start, end):
                return all((end - start) % size for size in sizes)
            # Dashcams end with padding or notes, but after damage the stream goes on.
            return bool(self._packet_sizes(max(end - 5 * 188, 0), end))
        if self.kind == "matroska" and self._file:
            room, usual = _GAPS[self.kind]
            if rest > 0 and self._goes_on_with(rb"\xec|" + usual):  # its index or tags, old or new
                return False
            if rest > room or (rest > 0 and self._missing_seconds() > 1.5 * self._period):
                return True
        return self.kind in ("matroska", "flv") and self._missing_seconds() > 1 + self._period

    def _lacks_listed_frames(self) -> bool:
        return self._count < sum(entry.size > 0 for entry in self._stream.index_entries)

    def _lacks_stated_frames(self, last: Packet) -> bool:
        stated = (self._stream.duration or 0) * float(last.time_base)
        return self._ends.get(self._stream.index, stated) + self._period < stated

    def _ends_with_a_fragment(self) -> bool:
        listed = (entry for each in self._container.streams for entry in each.index_entries[-1:])
        fits = not self._file or all(entry.pos + entry.size <= self._size() for entry in listed)
        return fits and self._goes_on_with(_AFTER_FRAGMENTS)

    def _missing_seconds(self) -> float:
        duration = self._container.duration
        # A stream has a duration of its own only where FFmpeg guessed one from the bit rate.
        if not duration or self._stream.duration or not self._ends:
            return 0
        return duration / av.time_base - max(self._ends.values())


def frame_rate(stream: av.VideoStream) -> Fraction | None:
    """DV, and some AVI files, state the rate of their clock as the average."""
    average, guessed = stream.average_rate, stream.guessed_rate
    return guessed if not average or (guessed and average >= 2 * guessed) else average


def _step(before: Packet, after: Packet) -> float:
    return ((after.dts or 0) - (before.dts or 0)) * float(after.time_base)


def _without_holes(packets: Iterator[Packet]) -> Iterator[Packet]:
    """H.264 and HEVC have runs of zeros only before a start code. Not every decoder minds one."""
    habit = False
    for count, packet in enumerate(packets):
        data = b"" if habit or packet.size < 2 * _SECTOR else bytes(packet)
        at = data.find(bytes(_SECTOR))
        if at >= 0 and data[at:].lstrip(b"\0")[:1] > b"\1":
            habit = count < _TRIAL_PACKETS
            if not habit:
                raise Broken
        yield packet
