"""Why a track ends."""

import enum


class LostReason(enum.IntEnum):
    """Why a track is in `Tracks.lost_ids`. `Tracks.lost_reasons` holds these codes."""

    NO_MATCH = 0
