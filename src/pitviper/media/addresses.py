"""Live sources as users name them: a stream's URL, or a camera."""

import re
import sys
from typing import NamedTuple

from pitviper.errors import InputError

SCHEMES = "rtsp", "rtsps", "udp", "rtp", "srt", "tcp", "rtmp", "rtmps", "http", "https"
URL = r"([a-zA-Z][a-zA-Z0-9+]+):/+"
"""One slash is enough: a URL that passes through a path loses the other."""
CAMERA = r"camera:(.+)|/dev/video([0-9]+)"
PROMPTLY = {"analyzeduration": "500000", "flags": "low_delay", "rtsp_flags": "prefer_tcp", "overrun_nonfatal": "1"}


class Address(NamedTuple):
    """What FFmpeg opens."""

    target: str
    format: str | None
    options: dict[str, str]
    shown: str
    """For messages."""

    def __repr__(self) -> str:
        return self.shown


def live_address(source: object) -> Address | None:
    """None for a file or a folder."""
    text = str(source)
    if camera := re.fullmatch(CAMERA, text, re.IGNORECASE):
        return _camera(camera[1] or camera[2], text)
    if not (url := re.match(URL, text)):
        return None
    if url[1].lower() not in SCHEMES:
        raise InputError(f"a stream's URL must start with one of {', '.join(SCHEMES)}, not {url[1]}")
    return Address(f"{url[1].lower()}://{text[url.end() :]}", None, PROMPTLY, _host_only(url[1], text[url.end() :]))


def _camera(name: str, shown: str) -> Address:
    if sys.platform == "darwin":
        return Address(f"{name}:none", "avfoundation", {"framerate": "30"}, shown)
    if sys.platform == "win32":
        return Address(f"video={name}", "dshow", {}, shown)
    return Address(f"/dev/video{name}" if name.isdigit() else name, "v4l2", {}, shown)


def without_secrets(text: str) -> str:
    """Each URL cut to its host and port. Cameras take passwords in the path and the query too."""
    pattern = rf"\b({'|'.join(SCHEMES)}):/+(.*@\S*|\S*)"
    text = re.sub(pattern, lambda url: _host_only(url[1], url[2]), text, flags=re.IGNORECASE)
    return re.sub(r"(?<![^\s/])[^\s:/\\]+:[^\s/\\]+@", "...@", text)  # a mistyped URL's user and password


def _host_only(scheme: str, rest: str) -> str:
    """A password may hold any letter, so after a stray @ nothing is known to be the host."""
    authority, *tail = re.split("[/?#]", rest, maxsplit=1)
    host = re.match(r"[\w.:\[\]-]*", "" if "@" in "".join(tail) else authority.rpartition("@")[2])
    return f"{scheme}://{host[0] if host and host[0] else '...'}"
