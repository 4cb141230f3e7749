"""Tell whether a demuxer has lost packets, by comparing them with what the container states.

FFmpeg ends a truncated file as it ends a whole one, and passes over damage to the next packet that
it recognises. A shortfall of frames alone proves nothing: edit lists, long sound tracks and
variable rates all give one.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

_BLANK_BYTES = 4096
_NEW_RECORDING_SECONDS = 10  # FFmpeg, too, takes a longer jump for a discontinuity

# What may follow a packet in a sound file, if the next is more than so many bytes away: padding,
# an index or tags. Then the bytes from a packet's position to its data.
_BETWEEN_PACKETS = {
    "avi": (re.compile(rb".?(JUNK|LIST|RIFF|idx1|ix\d\d|\d\d[a-z]{2})", re.DOTALL), 16, 0),
    "matroska": (re.compile(rb"\xec|\x1a\x45\xdf\xa3|\x1c\x53\xbb\x6b|\x12\x54\xc3\x67"), 96, 4),
}
_AVI_INDEX = re.compile(rb".?(\d\dd[bc]\0\0\0\0|idx1|ix\d\d)", re.DOTALL)  # or a dropped frame

Packet = av.Packet


class Broken(Exception):
    """The video does not go on, or not without a gap."""


class Truncated(Broken):
    pass


class Audit:
    def __init__(
        self, container: "av.container.InputContainer", stream: av.VideoStream, file: Path | None
    ) -> None:
        self._container, self._stream, self._file = container, stream, file
        self.kind = container.format.name.partition(",")[0]
        self._period = 1 / float(frame_rate(stream) or 25)
        self.is_cut = False  # whether the file ends inside the packet last given
        self._count = 0  # of video packets
        self._last: Packet[Any] | None = None  # of video
        self._byte = 0  # where the packets so far end
        self._ends: dict[int, float] = {}  # in seconds, for each stream

    def checked(self, packets: Iterator["Packet[Any]"]) -> Iterator["Packet[Any]"]:
        """Yield the video's packets, given those of all streams."""
        video = self._followed(packets)
        if self.kind in ("mpegts", "hls"):
            yield from self._continuous(video)
        else:
            for packet in video:
                if packet.is_corrupt:  # shorter than stated
                    if next(video, None):
                        raise Broken
                    self.is_cut = True
                yield packet
        if self.is_cut or self._falls_short():
            raise Truncated

    def may_end_inside_a_frame(self) -> bool:
        """A recorder stops a transport stream at any of its packets, and a cut is at any byte."""
        if self.kind != "mpegts" or self._file is None:
            return False
        return any(self._file.stat().st_size % size == 0 for size in (188, 192))

    def ends_blank(self) -> bool:
        """Recognise a download or copy that reserved the whole file and never filled it."""
        return self._file is not None and not any(self._bytes(-_BLANK_BYTES, _BLANK_BYTES))

    def _bytes(self, start: int, count: int) -> bytes:
        assert self._file is not None
        with self._file.open("rb") as file:
            file.seek(start if start >= 0 else max(self._file.stat().st_size + start, 0))
            return file.read(count)

    def _followed(self, packets: Iterator["Packet[Any]"]) -> Iterator["Packet[Any]"]:
        position = None
        for packet in packets:
            if packet.stream.disposition & Disposition.attached_pic:
                continue
            if packet.pos is not None and packet.pos != position:
                position = packet.pos
                self._check_gap(position)
            self._byte += packet.size
            if self.kind == "matroska":
                self._byte += sum(each.data_size for each in packet.iter_sidedata())
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = (stamp + (packet.duration or 0)) * float(packet.time_base)
                index = packet.stream_index
                self._ends[index] = max(end, self._ends.get(index, end))
            if packet.stream_index == self._stream.index:
                self._count, self._last = self._count + 1, packet
                yield packet

    def _check_gap(self, position: int) -> None:
        usual, room, header = _BETWEEN_PACKETS.get(self.kind, (None, 0, 0))
        gap = position - self._byte if self._byte else 0
        if usual and self._file and gap > room and not usual.match(self._bytes(self._byte, 8)):
            raise Broken
        self._byte = position + header

    def _continuous(self, packets: Iterator["Packet[Any]"]) -> Iterator["Packet[Any]"]:
        """A transport stream counts its own packets, and FFmpeg marks a frame just before a miss.

        The count also breaks where two files were joined, and some recorders keep none.
        """
        held: list[Packet[Any]] = []
        unmarked = 0
        for packet in packets:
            if held or packet.is_corrupt:
                held.append(packet)
            else:
                unmarked += 1
                yield packet
            if len(held) == 3:
                if not self._is_join(held, counted=unmarked > 3):
                    raise Broken
                yield from held
                held = []
        yield from held

    def _is_join(self, packets: list["Packet[Any]"], counted: bool) -> bool:
        times = [float(each.dts * each.time_base) for each in packets if each.dts is not None]
        steps = [after - before for before, after in pairwise(times)] or [0]
        restarts = any(each.is_keyframe for each in packets[1:])
        if min(steps) < 0 or (restarts and max(steps) > _NEW_RECORDING_SECONDS):
            return True
        return max(steps) < 1.75 * self._period and (restarts or not counted)

    def _falls_short(self) -> bool:
        stream, last = self._stream, self._last
        if last is None:
            return bool(stream.frames or self._container.duration)
        if self.kind == "mov":
            return self._count < sum(entry.size > 0 for entry in stream.index_entries)
        if self.kind == "avi":  # which numbers its frames, dropped ones too
            short = (last.dts or 0) + 1 < stream.frames < 2**30
            return short and not (self._file and _AVI_INDEX.match(self._bytes(self._byte, 9)))
        # A stream has a duration of its own here only where FFmpeg guessed one from the bit rate.
        if self.kind in ("matroska", "flv") and self._container.duration and not stream.duration:
            exact = self.kind == "matroska" and last.duration
            slack = self._period / 2 if exact else max(2 * self._period, 1)
            if (own := _tagged_duration(stream)) and self._ends[stream.index] > own - slack:
                return False
            return max(self._ends.values()) < self._container.duration / av.time_base - slack
        return False


def frame_rate(stream: av.VideoStream) -> Fraction | None:
    """DV, and some AVI files, state the rate of their clock as the average."""
    average, guessed = stream.average_rate, stream.guessed_rate
    return guessed if not average or (guessed and average >= 2 * guessed) else average


def _tagged_duration(stream: av.VideoStream) -> float | None:
    stated = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    return int(stated[1]) * 3600 + int(stated[2]) * 60 + float(stated[3]) if stated else None
