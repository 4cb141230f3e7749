"""Why a track ends."""

import enum

from tracker._runtime.kernels import enumerators

_CODES = enumerators("common/losses.cuh", "Reason")


# Give NumPy a member's `value`: it probes a member in Python, and would swallow a Ctrl-C there.
class LostReason(enum.IntEnum):
    """Why a track is in `Tracks.lost_ids`. `Tracks.lost_reasons` holds these codes.

    Attributes
    ----------
    LEFT_FRAME : int
        It went out of the frame, or so near the edge that it could not be followed.
    NO_MATCH : int
        Nothing looked like it: it was hidden, blurred or changed, or its pixels have no data.
    UNCERTAIN : int
        Its match failed the backward check. In robust mode, the match was not exact enough, or
        may have been on another copy of a pattern.
    OUTLIER : int
        `reject` ended it.
    CROWDED : int
        It came too near an older track, or a point from `add`.
    REPLACED : int
        The tracker was full, and its row went to a point from `add` or to a returning track.
    DROPPED : int
        `drop` ended it.
    """

    LEFT_FRAME = _CODES["LEFT_FRAME"]
    NO_MATCH = _CODES["NO_MATCH"]
    UNCERTAIN = _CODES["UNCERTAIN"]
    OUTLIER = _CODES["OUTLIER"]
    CROWDED = _CODES["CROWDED"]
    REPLACED = _CODES["REPLACED"]
    DROPPED = _CODES["DROPPED"]
