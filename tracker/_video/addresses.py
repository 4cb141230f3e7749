"""Tell a network address from a path, and keep its secrets out of what is shown or saved."""

import re
from typing import NamedTuple

SCHEMES = ("http", "https", "rtsp", "rtsps")

# pathlib leaves one slash of the two.
_SCHEME = re.compile(rf"[a-z][a-z0-9+.-]+://|(?:{'|'.join(SCHEMES)}):[/\\]", re.IGNORECASE)
_HAS_HOST = re.compile(r"([^/?]*@)?(\[[^\]]*\]|[^:@/?]*)(:\d+)?[/?]")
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
    # A password may hold any of @/?# unescaped. So the login runs to the last @ before the query,
    # which is known by its first name.
    rest = re.split(r"\?[\w.-]+=", rest)[0] if _HAS_HOST.match(rest) else rest
    if re.match(r"[^/]*[:@]", rest):
        rest = rest.rpartition("@")[2]
    return scheme[0] + _NAMED_SECRET.sub(r"\1***", re.split(r"[?#]", rest)[0])
