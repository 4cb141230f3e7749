"""Put a user's text, such as a file's name, into a message."""

import unicodedata


def printable(text: object) -> str:
    """Spell out line breaks, a terminal's control sequences and bytes that are not text."""
    return "".join(
        each if each.isprintable() or unicodedata.category(each) == "Zs" else ascii(each)[1:-1]
        for each in str(text)
    )
