"""Ranged reads over HTTP, with bounded retries."""

import asyncio
import string
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from gpuhist.core.locations import ZARR_DOCUMENTS, split
from gpuhist.errors import OddAnswerError, StorageError

ATTEMPTS = 5
LONGEST_WAIT = 300  # seconds
_PASSING = {408, 429, 500, 502, 503, 504}
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpFiles(HTTPFileSystem):  # type: ignore[misc]
    """One server's files. Its user and query join each request at the last moment.

    So the paths that fsspec, zarr and GDAL see, and may log, hold no secret, and a signed
    query also reaches the keys of a Zarr store.
    """

    def __init__(self, authority: str, query: str, **options: Any) -> None:
        # A signature may cover the exact text of the URL that a redirect gives.
        session = {"trust_env": True, "requote_redirect_url": False}
        super().__init__(client_kwargs=session, **options)
        user, at, host = authority.rpartition("@")
        self._authority, self._query = quote(user, safe="%:") + at + host, query
        # Caches may serve the old and the new version of a file in turn.
        self._etags: dict[str, str] = {}
        self._changes = Counter[str]()

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        if url.rpartition("/")[2] in ZARR_DOCUMENTS:
            return (await self._document(url))[start:end]
        if start is None and end is None:
            return (await self._request(url)).body
        reply = await self._request(url, await self._process_limits(url, start, end))
        if reply.status != 206:
            raise StorageError(f"the server of {url} does not serve byte ranges; download the file")
        return reply.body

    async def _document(self, url: str) -> bytes:
        """Zarr guesses these names, and servers have many ways to say that one is absent."""
        try:
            body = (await self._request(url)).body
        except (PermissionError, OddAnswerError) as error:
            raise FileNotFoundError(2, error.strerror or str(error), url) from None
        if not body.lstrip().startswith(b"{"):
            raise FileNotFoundError(2, "the server's answer is not Zarr metadata", url)
        return body

    async def _info(self, url: str, head: int = 1, **_: Any) -> dict[str, Any]:
        # A signed URL is valid for GET alone, so HEAD will not do.
        status, headers, body = await self._request(url, f"bytes=0-{head - 1}")
        page = headers.get("Content-Type", "").startswith("text/html")
        size = headers.get("Content-Range", "").rpartition("/")[2]
        if page and status != 206:
            raise OddAnswerError(f"{url} is a web page and not a raster; give the file's own URL")
        ranges = status == 206 and size.isdigit()
        return {
            "name": url,
            "type": "file",
            "size": int(size if ranges else headers.get("Content-Length", 1)),
            "ranges": ranges,
            "page": page,
            **({"head": body} if head > 1 else {}),
            "ETag": headers.get("ETag"),
            "LastModified": headers.get("Last-Modified"),
            "changes": self._changes[url],
        }

    async def _ls(self, url: str, detail: bool = True, **_: Any) -> list[Any]:
        return []

    async def _request(self, url: str, wanted: str | None = None) -> _Reply:
        query = self._query and f"?{self._query}"
        whole = str(split(url)._replace(host=self._authority, query=query))
        target = URL(quote(whole, safe=string.punctuation), encoded=True)
        headers = {"Accept-Encoding": "identity", "Range": wanted} if wanted else {}
        session = await self.set_session()
        asked_to_wait = 0.0
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(max(asked_to_wait, 0.1 * 2**attempt) if attempt else 0)
            try:
                async with session.get(target, headers=headers, timeout=_TIMEOUT) as reply:
                    if reply.status not in _PASSING:
                        _check(url, reply.status)
                        if wanted and reply.status != 206:  # all of a file that may be huge
                            return _Reply(reply.status, reply.headers, b"")
                        if wanted:
                            self._note_version(url, reply.headers.get("ETag", ""))
                        return _Reply(reply.status, reply.headers, await reply.read())
                    cause = f"HTTP status {reply.status}"
                    asked_to_wait = _seconds(reply.headers.get("Retry-After", ""))
            except (aiohttp.TooManyRedirects, aiohttp.RedirectClientError):
                raise OddAnswerError(f"cannot read {url}: its redirects lead nowhere") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = type(error).__name__  # its text holds the whole URL
            if asked_to_wait > LONGEST_WAIT:
                raise StorageError(
                    f"cannot read {url}: {cause}; try again in {asked_to_wait:,.0f} seconds"
                )
        raise StorageError(f"cannot read {url}: {cause}, {ATTEMPTS} times; try again later")

    def _note_version(self, url: str, etag: str) -> None:
        if self._etags.get(url, etag) != etag:
            self._changes[url] += 1
        self._etags[url] = etag


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, as a count of seconds or as a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _check(url: str, status: int) -> None:
    if status in (404, 410):
        raise FileNotFoundError(2, "the server has no such file", url)
    if status in (401, 403):
        raise PermissionError(13, f"the server refused access (HTTP status {status})", url)
    if status not in (200, 203, 206):
        raise OddAnswerError(f"cannot read {url}: HTTP status {status}")
