"""Tables on web servers. One that cannot be read in ranges is read once, as a pipe is."""

import base64
import gzip
from collections.abc import Iterator
from http.client import HTTPException
from importlib.util import find_spec
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from metricfit._errors import InputError
from metricfit._io.bytes.streams import Origin, Pieces, Replay, pieces_of

_SECONDS = 300
_ADVICE = {
    401: "It needs a login: download the file first.",
    403: "Check your access, and whether the link has expired.",
    404: "There is no such file: check the address.",
}


def web_origin(url: str, *, first: bool) -> Origin:
    """Only the `first` of a table's files is read soon, so only its reply is kept open."""
    reply = _get(url, {"Range": "bytes=0-"})
    size = reply.headers.get("Content-Range", "").rpartition("/")[2]
    ranged = reply.status == 206 and size.isdecimal() and not reply.headers.get("Content-Encoding")
    if ranged and find_spec("fsspec") and find_spec("aiohttp"):
        reply.close()
        return Origin(url, url=url, size=int(size))
    if reply.status == 206 or not first:
        reply.close()
        reply = None
    return Origin(url, pipe=Replay(_unpacked(url, reply), url))


def _get(url: str, headers: dict[str, str]) -> Any:
    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        request = Request(
            quote(bare.geturl(), "%/:=&?~#+!$,;'@()*[]"), headers=headers | {"User-Agent": "metricfit"}
        )
        if parts.username:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        return urlopen(request, timeout=_SECONDS)
    except HTTPError as error:
        error.close()
        if error.code == 416 and headers:
            return _get(url, {})
        advice = _ADVICE.get(error.code, "Try again later." if error.code >= 429 else "Check the address.")
        raise InputError(f"{url}: the server answered {error.code} {error.reason}. {advice}") from None
    except (OSError, HTTPException, ValueError) as error:
        reason = error.reason if isinstance(error, URLError) else error
        raise InputError(f"{url}: cannot be read ({reason}). Check the address.") from None


def _unpacked(url: str, reply: Any) -> Iterator[bytes]:
    with reply or _get(url, {}) as reply:
        body = Pieces(_whole(reply))
        packed = reply.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
        yield from pieces_of(gzip.GzipFile(fileobj=body) if packed else body)


def _whole(reply: Any) -> Iterator[bytes]:
    """The body, or an error where Python would give what came of it."""
    try:
        yield from pieces_of(reply)
    except HTTPException:
        raise EOFError("the server broke off its reply") from None
    if reply.length:
        raise EOFError(f"the server sent {reply.length:,} bytes too few")
