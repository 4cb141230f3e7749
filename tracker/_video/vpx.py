"""What the header of a VP8 or VP9 packet says of it."""

CODECS = ("vp8", "vp9")
_SHOW_EXISTING_FRAME, _SHOW_FRAME = 0b1000, 0b10

Packet = bytes | memoryview


def shows_a_frame(codec: str, packet: Packet) -> bool:
    """Return whether a packet gives a picture, and not only a reference for later ones."""
    if codec == "vp8":
        return bool(packet[0] & 0x10)
    return bool(_vp9_flags(packet) & (_SHOW_EXISTING_FRAME | _SHOW_FRAME))


def shows_an_earlier_frame(codec: str, packet: Packet) -> bool:
    return codec == "vp9" and bool(_vp9_flags(packet) & _SHOW_EXISTING_FRAME)


def _vp9_flags(packet: Packet) -> int:
    """Those of its last frame. A superframe has several, and ends with a list of their sizes."""
    start, marker = 0, packet[-1]
    count, width = (marker & 7) + 1, (marker >> 3 & 3) + 1
    index = packet[-2 - count * width :]
    if marker >> 5 == 0b110 and index[0] == marker:
        sizes = (index[1 + n * width :][:width] for n in range(count - 1))
        start = sum(int.from_bytes(size, "little") for size in sizes)
    first = packet[min(start, len(packet) - 1)]
    if first >> 6 != 0b10:  # no frame marker: it is damaged
        return 0
    return first << 1 if first & 0x30 == 0x30 else first  # profile 3 has a spare bit before them
