"""Tell a network address from a path, and keep its secrets out of what is shown or saved."""

import re
from typing import NamedTuple

SCHEMES = ("http", "https", "rtsp", "rtsps")

# pathlib leaves one slash of the two.
_SCHEME = re.compile(rf"[a-z][a-z0-9+.-]+://|(?:{'|'.join(SCHEMES)}):[/\\]", re.IGNORECASE)
_HOST = re.compile(r"(\[[^\]]*\]|[^:/?#]*)(:\d*)?([/\\?#]|$)")
# Some cameras take a login in the path, as in /user=admin&password=secret.
_NAMED_SECRET = re.compile(r"((?:pass|pwd|token|key|secret|auth|sig)\w*=)[^&;/]*", re.IGNORECASE)


class Address(NamedTuple):
    url: str
    timeout: float

    def __repr__(self) -> str:
        return without_secrets(self.url)


def is_address(source: object) -> bool:
    """Return whether a source is a string such as rtsp://..., whether or not its scheme is read."""
    return isinstance(source, str) and bool(_SCHEME.match(source)) and "://" in source


def without_secrets(source: str) -> str:
    """Return an address without its login, query and fragment, and a path as it is."""
    scheme = _SCHEME.match(source)
    if scheme is None:
        return source
    rest = source[scheme.end() :]
    # A password may hold any of @/?# unescaped, so the login runs to the last @. But a query may
    # hold an @ too, and where both are possible, either side of it may be the secret.
    if re.match(r"[^/]*[:@]", rest):
        login, _, rest = rest.rpartition("@")
        if "?" in login or not _HOST.match(rest):
            return scheme[0] + "***"
    return scheme[0] + _NAMED_SECRET.sub(r"\1***", re.split(r"[?#]", rest)[0])
