"""HTTP and S3, against servers that these tests start on loopback."""

import json
import logging
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import rasterio
import zarr
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal
from rio_cogeo.cogeo import cog_validate

import gpuhist
from gpuhist.errors import GpuhistError, StorageError
from gpuhist.io import http
from tests.images import read, scene, write

pytestmark = pytest.mark.xdist_group("remote")
IMAGE, SECRET = scene(1100, 1300), "sig=TOP%2FSECRET"
VALID = IMAGE[..., 0] % 11 > 0
TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "deflate"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append(url.path)
        path, status, body, headers = server.folder / unquote(url.path[1:]), 200, b"", {}
        if url.query != SECRET:
            status = 403
        elif server.fails(url.path, server.requests.count(url.path)):
            status = 503
        elif not path.is_file():
            status = 404
        else:
            body = path.read_bytes()
            if server.ranges and (
                asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
            ):
                start = int(asked[1]) if asked[1] else len(body) - int(asked[2])
                part = body[start : int(asked[2]) + 1 if asked[1] and asked[2] else None]
                headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(body)}"
                status, body = 206, part
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr(http, "ATTEMPTS", 3)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests, server.ranges = tmp_path, [], True
        server.fails = lambda path, number: False
        server.url = lambda name: f"http://me:SECRET@127.0.0.1:{server.server_port}/{name}?{SECRET}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("form", ["tiff", "sidecar", "png", "zarr", "shards"])
def test_http_with_passing_errors_and_no_secret_anywhere(web, tmp_path, caplog, form):
    caplog.set_level(logging.DEBUG, "fsspec")
    caplog.set_level(logging.DEBUG, "rasterio")
    name, valid = {"png": "a b.png", "zarr": "a.zarr", "shards": "a.zarr"}.get(form, "a.tif"), None
    if name == "a.zarr":
        zarr.create_array(
            tmp_path / name,
            data=IMAGE,
            chunks=(400, 400, 3),
            shards=(800, 800, 3) if form == "shards" else None,
        )
    elif form == "png":
        write(tmp_path / name, IMAGE, "PNG")
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=form == "tiff"):
            write(tmp_path / name, IMAGE, mask=(valid := VALID), **TILED)
    web.fails = lambda path, number: number == 2
    result = gpuhist.segment_file(web.url(name), tmp_path / "map.tif", 4, smooth=3)
    assert_array_equal(read(tmp_path / "map.tif"), gpuhist.segment(IMAGE, 4, smooth=3, mask=valid))
    result.report(tmp_path / "report.html")
    assert (
        "SECRET" not in caplog.text + repr(result.source) + (tmp_path / "report.html").read_text()
    )
    assert b"SECRET" not in (tmp_path / "map.tif").read_bytes()


def test_neighbouring_tiles_share_a_request(web, tmp_path):
    write(tmp_path / "a.tif", IMAGE, **TILED)
    assert gpuhist.histogram(web.url("a.tif")) == gpuhist.histogram(IMAGE)
    assert web.requests.count("/a.tif") < 99 / 4


def test_lzw_which_only_remote_files_decode_without_gdal(web, tmp_path):
    write(tmp_path / "a.tif", IMAGE, **TILED | {"compress": "lzw", "predictor": 2})
    assert gpuhist.histogram(web.url("a.tif")) == gpuhist.histogram(IMAGE)


def test_http_failures_name_the_cause_and_no_secret(web, tmp_path, cli):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write(tmp_path / "a.tif", IMAGE, mask=VALID, **TILED)

    def failure(url):
        with pytest.raises(GpuhistError) as raised:
            gpuhist.segment_file(url, tmp_path / "map.tif")
        assert "SECRET" not in str(raised.value)
        return str(raised.value)

    assert "no such file" in failure(web.url("absent.tif"))
    assert "403" in failure(web.url("a.tif") + "wrong")
    web.fails = lambda path, number: path.endswith(".msk")  # never taken for a missing mask
    assert "503, 3 times" in failure(web.url("a.tif"))
    web.fails, web.ranges = lambda path, number: False, False
    assert "byte ranges" in failure(web.url("a.tif"))
    assert "SECRET" not in cli("segment", web.url("a.tif"), "-o", "map.tif", code=1).stderr
    assert not list(tmp_path.glob("*map*"))


def test_retries_are_bounded(web):
    web.fails = lambda path, number: True
    with pytest.raises(StorageError, match="503"):
        gpuhist.fit(web.url("a.tif"))
    assert len(web.requests) == 3


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    import s3fs

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        absent = tmp_path_factory.mktemp("aws") / "absent"
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-SECRET",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": absent,
            "AWS_SHARED_CREDENTIALS_FILE": absent,
            "AWS_EC2_METADATA_DISABLED": "true",
            "CPL_AWS_AUTODETECT_EC2": "YES",
            "CPL_AWS_EC2_API_ROOT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, str(value))
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(use_listings_cache=False)
        files.mkdir("bucket")
        yield files
    server.stop()


def test_s3_to_zarr_to_cog(s3, tmp_path, cli):
    s3.put_file(write(tmp_path / "a.tif", IMAGE, mask=VALID, **TILED), "bucket/in/a.tif")
    gpuhist.segment_file("s3://bucket/in/a.tif", "s3://bucket/out/map.zarr", 2)
    with pytest.raises(FileExistsError):
        gpuhist.segment_file("s3://bucket/in/a.tif", "s3://bucket/out/map.zarr", 4)
    gpuhist.segment_file("s3://bucket/in", "s3://bucket/out/map.zarr", 4, overwrite=True)
    printed = cli(
        "segment", "s3://bucket/out/map.zarr", "-o", "s3://bucket/out/map.tif", "-k", 4, "--json"
    )
    compiling = "Compiling loops for this machine, which takes a few seconds.\n"
    assert printed.stderr.replace(compiling, "") == ""
    assert sorted(s3.ls("bucket/out")) == ["bucket/out/map.tif", "bucket/out/map.zarr"]

    s3.get_file("bucket/out/map.tif", tmp_path / "map.tif")
    assert cog_validate(tmp_path / "map.tif", strict=True)[0]
    labels = gpuhist.segment(IMAGE, 4, mask=VALID)
    assert_array_equal(read(tmp_path / "map.tif"), labels)
    assert json.loads(printed.stdout)["counts"] == np.bincount(labels.ravel())[1:].tolist()


def test_a_batch_on_s3_and_its_rerun(s3, tmp_path):
    for seed in range(2):
        s3.put_file(write(tmp_path / "a.tif", scene(seed=seed)), f"bucket/photos/{seed}.tif")
    for status in ("done", "skipped"):
        assert [
            row.status for row in gpuhist.batch("s3://bucket/photos/", "s3://bucket/maps", 3).rows
        ] == [status] * 2


def test_s3_refusals(s3, tmp_path):
    with pytest.raises(gpuhist.InputError, match=r"absent\.tif"):
        gpuhist.fit("s3://bucket/absent.tif")
    path = write(tmp_path / "a.tif", scene())
    s3.pipe_file("bucket/work.zarr/thesis.txt", b"only copy")
    for output in ("s3://no-bucket/map.tif", "s3://no-bucket/map.zarr", "s3://bucket/work.zarr"):
        with pytest.raises(gpuhist.OutputError):
            gpuhist.segment_file(path, output, overwrite=True)
    assert s3.find("bucket/work.zarr") == ["bucket/work.zarr/thesis.txt"]
