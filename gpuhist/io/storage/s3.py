"""S3 through s3fs, set up by the variables of AWS's tools and by those of GDAL."""

import os
from typing import Any

from s3fs import S3FileSystem  # type: ignore[import-untyped, unused-ignore]

from gpuhist.core.locations import ZARR_DOCUMENTS


class S3Files(S3FileSystem):  # type: ignore[misc]
    """Needs no more rights than the work does."""

    async def _cat_file(self, path: str, *args: Any, **options: Any) -> bytes:
        try:
            return bytes(await super()._cat_file(path, *args, **options))
        except PermissionError as error:
            # Zarr guesses these names. Without the right to list, an absent key is refused.
            if path.rpartition("/")[2] in ZARR_DOCUMENTS:
                raise FileNotFoundError(2, str(error), path) from None
            raise

    async def _rm_file(self, path: str, **options: Any) -> None:
        try:
            await super()._rm_file(path, **options)
        except PermissionError:
            if await self._exists(path):
                raise

    async def _rm(self, path: str, recursive: bool = False, **_: Any) -> None:
        """Zarr deletes through this, which would read a name such as map[1] as a pattern."""
        for key in await self._find(path) if recursive else [path]:
            await self._rm_file(key)


def connect() -> S3Files:
    options: dict[str, Any] = {}
    if _is_on("AWS_NO_SIGN_REQUEST", default=False):
        options["anon"] = True
    if os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester":
        options["requester_pays"] = True
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint and (endpoint := os.environ.get("AWS_S3_ENDPOINT")):
        scheme = "https" if _is_on("AWS_HTTPS", default=True) else "http"
        options["endpoint_url"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
    return S3Files(use_listings_cache=False, **options)


def _is_on(name: str, default: bool) -> bool:
    value = os.environ.get(name)
    return value.upper() not in ("NO", "FALSE", "OFF", "0") if value else default
