"""Ranged reads over HTTP, with bounded retries."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from gpuhist.errors import StorageError

ATTEMPTS = 5
_PASSING = {408, 429, 500, 502, 503, 504}
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)


class HttpFiles(HTTPFileSystem):  # type: ignore[misc]
    """One server's files. Its user and query join each request at the last moment.

    So the paths that fsspec, zarr and GDAL see, and may log, hold no secret, and a signed
    query also reaches the keys of a Zarr store.
    """

    def __init__(self, authority: str, query: str, **options: Any) -> None:
        super().__init__(client_kwargs={"trust_env": True}, **options)
        self._authority, self._query = authority, query

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        ranged = start is not None or end is not None
        wanted = await self._process_limits(url, start, end) if ranged else None
        return (await self._request(url, wanted))[0]

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        # A signed URL is valid for GET alone, so HEAD will not do.
        headers = (await self._request(url, "bytes=0-0"))[1]
        size = int(headers.get("Content-Range", "/0").rpartition("/")[2])
        version = {"ETag": headers.get("ETag"), "LastModified": headers.get("Last-Modified")}
        return {"name": url, "type": "file", "size": size, **version}

    async def _ls(self, url: str, detail: bool = True, **_: Any) -> list[Any]:
        return []

    async def _find(self, url: str, **_: Any) -> dict[str, Any]:
        try:
            return {url: await self._info(url)}
        except FileNotFoundError:
            return {}

    async def _request(self, url: str, wanted: str | None) -> tuple[bytes, Mapping[str, str]]:
        parts = urlsplit(url)
        path = quote(parts.path, safe="/%:@!$&'()*+,;=")
        target = parts._replace(netloc=self._authority, path=path, query=self._query).geturl()
        headers = {"Accept-Encoding": "identity", "Range": wanted} if wanted else {}
        session = await self.set_session()
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(0.1 * 2**attempt if attempt else 0)
            try:
                request = session.get(URL(target, encoded=True), headers=headers, timeout=_TIMEOUT)
                async with request as reply:
                    cause = f"HTTP status {reply.status}"
                    if reply.status not in _PASSING:
                        _check(url, reply.status, ranged=wanted is not None)
                        return await reply.read(), reply.headers
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = type(error).__name__  # its text holds the whole URL
        raise StorageError(f"cannot read {url}: {cause}, {ATTEMPTS} times; try again later")


def _check(url: str, status: int, ranged: bool) -> None:
    if status in (404, 410):
        raise FileNotFoundError(2, "the server has no such file", url)
    if status in (401, 403):
        raise PermissionError(13, f"the server refused access (HTTP status {status})", url)
    if status >= 400:
        raise StorageError(f"cannot read {url}: HTTP status {status}")
    if ranged and status != 206:
        raise StorageError(f"the server of {url} does not serve byte ranges; download the file")
