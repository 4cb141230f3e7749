"""What the ends of a VP8 or VP9 packet say of it."""

CODECS = ("vp8", "vp9")


def shows_a_frame(codec: str, packet: bytes | memoryview) -> bool:
    """Return whether a packet gives a picture, and not only a reference for later ones."""
    first = packet[0]
    if codec == "vp8":
        return bool(first & 0x10)
    if packet[-1] >> 5 == 0b110:  # a superframe, whose last frame is shown
        return True
    flags = first << 1 if first & 0x30 == 0x30 else first  # profile 3 has a spare bit before them
    return bool(flags & 0b1010)  # show_existing_frame or show_frame
