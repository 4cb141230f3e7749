"""Feed packets to a decoder, and give its frames their numbers and times.

Each packet is followed through the decoder, so that a frame which is lost or spoilt there is
noticed. Frames that are not wanted are counted by their packets, and not decoded.
"""

import contextlib
import heapq
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, Protocol

from tracker._video import vpx
from tracker._video.demuxer import Coded, Demuxer, Spot
from tracker._video.source import Broken, Picture, Source, Truncated

_REORDER = 16  # the most frames that come between a frame's decoding and its display
_SEARCH = 1000  # packets to wait for a key frame, before deciding that none is marked
_NO_PICTURE_BYTES = 128  # a smaller packet may hold headers alone

# These have a frame for each packet, but see `_may_be_blank`.
_REGULAR_CODECS = ("h264", "hevc", "av1", "vp8", "vp9", "mpeg1video", "mpeg2video", "mpeg4")


class Decoded(NamedTuple):
    token: int | None  # that of its packet
    image: Any  # None if it is spoilt


class Decoder(Protocol):
    @property
    def interlaced(self) -> bool:
        """Whether any frame so far was."""

    def decode(self, coded: Coded, token: int) -> list[Decoded]:
        """Return the frames that a packet completes, in the order of display; or raise `Broken`."""

    def drain(self) -> list[Decoded]:
        """Return the frames that are left, and be ready for a key frame."""

    def can_start_at(self, coded: Coded) -> bool:
        """Return whether a packet gives a whole picture alone. Call it only when drained."""

    def finish(self, image: Any) -> Any:
        """Convert a frame that is wanted."""


class CannotSkip(Exception):
    """A packet that is marked as a key frame is none."""


class Bookmark(NamedTuple):
    """A key frame, with what a `Sequence` must know to begin there."""

    spot: Spot
    first: int  # the first frame that is sure to come of it
    number: int
    is_own: bool  # whether that is its own number, or else counts the packets before it
    origin: int


class _Entry(NamedTuple):
    serial: int
    stamp: int
    key: bool
    leading: bool  # shown before its key frame, so it may need the frames before that
    optional: bool  # it may give no frame
    spot: Spot | None = None  # of a key frame that may get a bookmark


class Sequence:
    """Its pictures' images are for the decoder to `finish`. It adds to any `bookmarks`."""

    def __init__(
        self,
        source: Source,
        demuxer: Demuxer,
        decoder: Decoder,
        wanted: range,
        skip: bool,
        bookmarks: list[Bookmark] | None = None,
    ) -> None:
        self._source, self._demuxer, self._decoder = source, demuxer, decoder
        self._bookmarks = bookmarks
        self._awaits_key = False  # whether `count` is the number of the next key frame
        self.wanted = wanted  # what is left of it
        self.count = 0  # of the frames so far, decoded or not
        codec = demuxer.stream.codec_context.codec
        self._codec, self._intra = codec.canonical_name, codec.intra_only
        self._regular = self._intra or self._codec in _REGULAR_CODECS
        self._skip = skip and self._regular
        self._origin: int | None = None
        self._key = self._stamp = self._latest = self._serial = 0
        self._pending: dict[int, _Entry] = {}  # in the decoder, by token
        self._held: list[tuple[_Entry, Any]] = []  # out of it, but perhaps made from a bad frame
        # Theirs, as a heap: AVI, and MP4 made from a raw stream, has them in the order of decoding.
        self._stamps: list[int] = []
        self._opening = 0  # the serial number of the packet that follows the run's first
        self._fault: Broken | None = None  # once a frame has come out wrong, or not at all
        self._resumed = False  # whether the run began after a skip
        self._refreshing = False  # whether the run began at a key frame, and has given no frame yet
        self._steady_from = _REORDER  # the count from which packets foretell frames

    def pictures(self, start: Bookmark | None = None) -> Iterator[Picture]:
        """Yield the wanted frames. At a fault, yield those before it and raise `Broken`."""
        packets = self._needed(
            self._go_to(start) if start else _from_key_frames(self._demuxer.packets())
        )
        try:
            for coded in packets:
                if coded.joined:
                    yield from self._end_run()
                    self._refreshing = self._codec == "h264" and coded.packet.is_keyframe
                try:
                    yield from self._accept(self._decoder.decode(coded, self._enter(coded)))
                except Broken:
                    self._skip = False
                    if next(packets, None):
                        raise  # or else the file ends here, which `_end_run` judges
                if not self.wanted:
                    return
        except Broken:
            if not self._fault:
                # The last few were waiting for frames that are lost, and are shown before them.
                left = self._decoder.drain()
                waiting = self._demuxer.stream.codec_context.reorder_depth
                with contextlib.suppress(Broken):
                    yield from self._accept(left[: max(len(left) - waiting, 0)])
            raise
        if not self._source.abandoned:
            yield from self._end_run()

    def _go_to(self, start: Bookmark) -> Iterator[Coded]:
        packets = self._demuxer.packets(start.spot)
        self.count, self._origin, self._latest = start.number, start.origin, start.origin
        opening = self._resume([next(packets)], skipped=True)
        self._awaits_key, self._resumed = start.is_own, not start.is_own
        return itertools.chain(opening, _from_key_frames(packets, started=True))

    def _mark(self, spot: Spot, is_own: bool) -> None:
        marks = self._bookmarks
        if marks is not None and self.count >= (marks[-1].number if marks else 0) + _REORDER:
            assert self._origin is not None
            first = self.count + _REORDER * (not self._intra)
            marks.append(Bookmark(spot, first, self.count, is_own, self._origin))

    def _needed(self, packets: Iterator[Coded]) -> Iterator[Coded]:
        """Leave out each stretch from one key frame to the next that has no wanted frame."""
        waiting: list[Coded] = []
        shown, skipped = 0, False
        try:
            for coded in packets:
                if self._source.abandoned:
                    return
                changes_state = _changes_state(coded)
                self._skip &= not (self._may_be_blank(coded) or changes_state)
                if changes_state and self._serial and self._bookmarks is not None:
                    self._bookmarks.clear()
                    self._bookmarks = None
                ahead = len(self._pending) + len(self._held) + shown
                steady = self._skip and self.count > self._steady_from and not coded.joined
                if steady and self.count + ahead + _REORDER < self.wanted.start:
                    if coded.packet.is_keyframe and not coded.packet.is_discard:
                        self.count += ahead
                        self._pending, self._held, self._stamps = {}, [], []
                        waiting, shown, skipped = [], 0, True
                        self._mark(Spot.of(coded), is_own=False)
                    waiting.append(coded)
                    shown += not coded.packet.is_discard
                    continue
                yield from self._resume([*waiting, coded], skipped)
                waiting, shown, skipped = [], 0, False
        except Broken:
            yield from self._resume(waiting, skipped)
            raise
        yield from self._resume(waiting, skipped)

    def _resume(self, packets: list[Coded], skipped: bool) -> list[Coded]:
        if skipped:
            self._decoder.drain()
            if not self._intra and not self._decoder.can_start_at(packets[0]):
                raise CannotSkip
            self._opening, self._resumed = self._serial + 2, True
            self._steady_from = self.count + _REORDER * (not self._intra)
        return packets

    def _may_be_blank(self, coded: Coded) -> bool:
        if self._codec == "h264":
            return self._decoder.interlaced  # each field may have a packet
        if self._codec == "vp8":
            return not vpx.shows_a_frame(self._codec, memoryview(coded.packet))
        if self._codec == "mpeg4":
            return coded.packet.size < 10  # a frame that is not coded
        return not self._regular

    def _enter(self, coded: Coded) -> int:
        """Return a packet's token. It is near its time, as a decoder may sort tokens."""
        packet, token = coded.packet, coded.stamp
        while token in self._pending:
            token += 1
        self._serial += 1
        if packet.is_keyframe:
            self._key = coded.stamp
        if not packet.is_discard:  # by an edit list
            optional = packet.size < _NO_PICTURE_BYTES or self._may_be_blank(coded)
            leading = coded.stamp < self._key
            spot = Spot.of(coded) if self._bookmarks is not None and packet.is_keyframe else None
            entry = _Entry(self._serial, coded.stamp, packet.is_keyframe, leading, optional, spot)
            self._pending[token] = entry
        return token

    def _accept(self, frames: list[Decoded]) -> Iterator[Picture]:
        for token, image in frames:
            entry = self._pending.get(token) if token is not None else None
            at_start = entry and entry.leading and entry.serial <= self._opening + _REORDER
            if image is None and at_start:
                continue
            if image is None:
                self._fail(entry)
            if entry is None:
                entry = _Entry(0, self._stamp + self._demuxer.period, False, False, False)
            self._pending.pop(token, None)  # type: ignore[arg-type]
            if self._refreshing and not entry.key:
                # With intra refresh, frames are withheld until every part of the picture is known.
                self._pending = {t: e for t, e in self._pending.items() if e.stamp > entry.stamp}
            self._refreshing = False
            self._held.append((entry, image))
            heapq.heappush(self._stamps, entry.stamp)
            self._stamp = entry.stamp
            if entry.key:  # which is shown after all that came before it, if it is marked rightly
                for late in self._before(entry):
                    if self._leads(self._pending[late]) or self._is_excused(self._pending[late]):
                        self._write_off([late])
            if len(self._held) > _REORDER:
                self._write_off(self._before(self._held[0][0]))
                yield from self._release(1)
            if not any(self._before(each) for each, _ in self._held):
                yield from self._release(len(self._held))

    def _before(self, entry: _Entry) -> list[int]:
        """Return the packets in the decoder that come before this one, in either order."""
        pending = self._pending.items()
        return [t for t, e in pending if e.serial < entry.serial or e.stamp < entry.stamp]

    def _leads(self, entry: _Entry) -> bool:
        """Where times follow the order of decoding, leading frames are known only by position."""
        reorders = self._demuxer.stream.codec_context.has_b_frames
        return entry.leading or (entry.serial == self._opening and reorders)

    def _is_excused(self, entry: _Entry) -> bool:
        return entry.optional or (self._codec == "h264" and self._decoder.interlaced)

    def _write_off(self, tokens: list[int]) -> None:
        """Give up packets that gave no frame."""
        for token in tokens:
            entry = self._pending[token]
            if self._leads(entry):
                self._opening += entry.serial == self._opening
                self.count += self._resumed
            elif self._is_excused(entry):
                self._skip = False
            else:
                self._fail(entry)
            del self._pending[token]

    def _fail(self, entry: _Entry | None) -> NoReturn:
        self._fault = Truncated() if entry and entry.serial == self._serial else Broken()
        raise self._fault

    def _release(self, count: int) -> Iterator[Picture]:
        for _ in range(count):
            (entry, image), stamp = self._held.pop(0), heapq.heappop(self._stamps)
            if self._awaits_key and not entry.key:
                continue
            self._awaits_key = False
            if self._origin is None:
                self._origin = self._latest = stamp
            self._latest = max(self._latest, stamp)
            if entry.spot:
                self._mark(entry.spot, is_own=True)
            number, self.count = self.count, self.count + 1
            if number in self.wanted:
                self.wanted = self.wanted[1:]
                time = self._demuxer.seconds(self._latest - self._origin)
                yield Picture(number, time, image)

    def _end_run(self) -> Iterator[Picture]:
        try:
            left = self._decoder.drain()
            if self._fault:
                raise self._fault
            yield from self._accept(left)
            self._write_off(list(self._pending))
            yield from self._release(len(self._held))
        except Truncated:
            # A recorder stops a transport stream at any of its packets, even inside a frame.
            if self._demuxer.audit.kind != "mpegts":
                raise
        self._pending, self._held, self._stamps = {}, [], []
        self._fault, self._resumed = None, False
        self._opening, self._steady_from = self._serial + 2, self.count + _REORDER


def _from_key_frames(packets: Iterator[Coded], started: bool = False) -> Iterator[Coded]:
    """Begin each recording at its first key frame, since nothing before it can be decoded."""
    early: list[Coded] | None = None if started else []
    for coded in packets:
        if coded.joined:
            early = []
        if early is None:
            yield coded
        elif coded.packet.is_keyframe or coded.listed_key:
            yield coded._replace(joined=True)
            early = None
        elif len(early) < _SEARCH:
            early.append(coded)
        else:
            yield from (*early, coded)
            early = None
    yield from early or ()


def _changes_state(coded: Coded) -> bool:
    """Return whether later key frames depend on what comes with this packet."""
    packet = coded.packet
    return packet.has_sidedata("new_extradata") or packet.has_sidedata("palette")
