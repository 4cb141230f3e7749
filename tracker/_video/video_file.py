"""Read a video file or a stream with PyAV."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import av
import numpy as np

from tracker._video.addresses import Address
from tracker._video.backward import Rewinder
from tracker._video.demuxer import DECODER_OPTIONS, Coded, Demuxer, Disconnected
from tracker._video.pixels import Converter, hides_grey
from tracker._video.sequence import CannotSkip, Decoded, Decoder, Sequence
from tracker._video.source import ENDLESS, Broken, Picture, Source, Truncated, check_size

_LIVE_THREADS = 4  # each but the first holds a frame back


class CpuDecoder:
    """FFmpeg's own decoder."""

    def __init__(self, demuxer: Demuxer, threads: int) -> None:
        self._name, self._codec = demuxer.name, demuxer.stream.codec_context
        self._codec.thread_type, self._codec.options = "AUTO", dict(DECODER_OPTIONS)
        self._codec.thread_count = threads  # 0 lets FFmpeg choose
        self._convert: Converter | None = None
        self._partial: int | None = None
        self.interlaced = False

    def decode(self, coded: Coded, token: int) -> list[Decoded]:
        coded.packet.pts = token
        self._partial = token if coded.partial else None
        return self._decoded(coded.packet)

    def drain(self) -> list[Decoded]:
        frames: list[Decoded] = []
        try:
            if self._codec.name == "h264" and self._codec.thread_count != 1:
                # A frame is marked as spoilt only if its thread has ended by the time it is let
                # out. So each thread first gets a packet with no picture.
                self._codec.skip_frame = "NONREF"
                for _ in range(self._codec.thread_count):
                    frames += self._decoded(_delimiter())
            frames += self._decoded(None)
        except Broken:
            pass  # and the frames that are lost with it are missed
        self._codec.skip_frame = "DEFAULT"
        self._codec.flush_buffers()
        return frames

    def _decoded(self, packet: "av.Packet[Any] | None") -> list[Decoded]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            check_size(self._name, self._codec.width, self._codec.height)
            raise Broken from None
        for frame in frames:
            check_size(self._name, frame.width, frame.height)
            self._convert = self._convert or Converter(frame, hides_grey(self._codec))
            self.interlaced |= frame.interlaced_frame
        return [Decoded(frame.pts, frame if self._serves(frame) else None) for frame in frames]

    def _serves(self, frame: av.VideoFrame) -> bool:
        """Not the frame in which a file breaks off, though the decoder may fill in the rest."""
        return not frame.is_corrupt and (self._partial is None or frame.pts != self._partial)

    def alone(self, coded: Coded) -> av.VideoFrame | None:
        """Decode one packet without any other."""
        try:
            frames = self._decoded(coded.packet) + self.drain()
        except Broken:
            frames = self.drain()[:0]
        return frames[0].image if frames else None

    def can_start_at(self, coded: Coded) -> bool:
        frame = self.alone(coded)
        return frame is not None and frame.pict_type == av.video.frame.PictureType.I

    def finish(self, image: av.VideoFrame) -> Any:
        assert self._convert is not None
        try:
            return self._convert(image)
        except (av.FFmpegError, ValueError):
            raise ValueError(
                f"{self._name} has {image.format.name} pixels, which cannot be read"
            ) from None


def _delimiter() -> "av.Packet[Any]":
    """H.264's, behind four bytes that serve both as a length and as a start code."""
    packet: av.Packet[Any] = av.Packet(5)
    packet.update(b"\0\0\0\1\x09")
    return packet


class VideoFile(Source):
    def __init__(self, place: Path | Address) -> None:
        super().__init__(str(place))
        self._place = place
        self._counted = 0
        self.can_reread = isinstance(place, Path) and place.is_file()  # or once it is open
        if not self.can_reread:
            self.patience = 0.5  # nothing can end a stalled read, but the thread ends after it

    def decoder(self, demuxer: Demuxer) -> AbstractContextManager[Decoder]:
        is_live = isinstance(self._place, Address) and not demuxer.can_reopen
        return nullcontext(CpuDecoder(demuxer, _LIVE_THREADS if is_live else 0))

    def read(self, wanted: range) -> Generator[Picture, None, None]:
        yield from self._read(wanted)

    def read_backward(self, wanted: range) -> Generator[Picture, None, None]:
        skip, bookmarks = True, None
        while wanted and not self.abandoned:
            with Demuxer(self._place) as demuxer, self.decoder(demuxer) as decoder:
                rewinder = Rewinder(self, demuxer, decoder, self.alike)
                numbers, bookmarks = rewinder.next_chunk(wanted, bookmarks), rewinder.bookmarks
                sequence = Sequence(self, demuxer, decoder, numbers, skip, bookmarks)
                try:
                    chunk = list(self._explained(sequence, demuxer))
                except CannotSkip:
                    skip = False
                    continue
                if len(chunk) < len(numbers):
                    return
                wanted = yield from rewinder.pictures(chunk, wanted[: -len(chunk)])

    def alike(self, first: Any, second: Any) -> bool:
        """Compare two pictures' images."""
        return np.array_equal(first, second)

    def count(self) -> int:
        if not self.can_reread:
            return super().count()
        for _ in self._read(range(ENDLESS, ENDLESS + 1)):
            pass
        return self._counted

    def _read(self, wanted: range, skip: bool = True) -> Generator[Picture, None, None]:
        with Demuxer(self._place) as demuxer, self.decoder(demuxer) as decoder:
            self.fps, self.frame_count = demuxer.fps, demuxer.frame_count
            self.can_reread, self.is_endless = demuxer.can_reopen, demuxer.is_endless
            if not wanted:
                return
            sequence = Sequence(self, demuxer, decoder, wanted, skip and demuxer.can_reopen)
            try:
                for number, time, image in self._explained(sequence, demuxer):
                    yield Picture(number, time, decoder.finish(image))
            except CannotSkip:
                pass
            else:
                self._counted = sequence.count
                return
        yield from self._read(sequence.wanted, skip=False)

    def _explained(self, sequence: Sequence, demuxer: Demuxer) -> Iterator[Picture]:
        try:
            yield from sequence.pictures()
        except Broken as fault:
            if sequence.wanted:
                raise self._explain(fault, demuxer, sequence.count) from None
        if not sequence.count and not self.abandoned:
            raise demuxer.no_video()

    def _explain(self, fault: Broken, demuxer: Demuxer, count: int) -> Exception:
        if isinstance(fault, Disconnected):
            kind, cause = fault.args
            error: OSError = kind(f"{self.name} broke off after {count} frames: {cause}")
            return error
        if isinstance(fault, Truncated) or demuxer.audit.is_cut or demuxer.audit.ends_blank():
            if not count:
                return ValueError(f"{self.name} is truncated, and none of its frames can be read")
            return ValueError(f"{self.name} is truncated: it breaks off after {count} frames")
        if not count:
            return demuxer.no_video(damaged=True)
        return ValueError(f"{self.name} is damaged: decoding fails after {count} frames")
