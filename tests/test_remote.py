"""HTTP and S3, against servers that these tests start on loopback."""

import itertools
import json
import logging
import os
import re
import threading
import time
import warnings
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import imagecodecs
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import zarr
from moto.server import DomainDispatcherApplication, create_backend_app
from numpy.testing import assert_array_equal
from rasterio import Affine
from rio_cogeo.cogeo import cog_validate
from werkzeug.serving import make_server

import gpuhist
from gpuhist.core.locations import absolute, shown
from gpuhist.core.settings import Settings
from gpuhist.errors import GpuhistError, StorageError
from gpuhist.io.read.opening import open_file
from gpuhist.io.storage import http
from gpuhist.io.storage.access import filesystem
from tests.images import TRANSFORM, read, scene, write

pytestmark = pytest.mark.xdist_group("remote")
IMAGE, SECRET = scene(1100, 1300), "sig=TOP%2FSECRET"
VALID = IMAGE[..., 0] % 11 > 0
POLICY = SimpleNamespace(requests=[], denies=lambda request: False)
SMALL = scene()
PAGE = {"Content-Type": "text/html"}, b"<html>Welcome</html>"
TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "deflate"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append(url.path)
        path, status, body, headers = server.folder / unquote(url.path[1:]), 200, b"", {}
        if answer := server.answer(self.path):
            status, headers, body = answer
        elif url.query != server.query:
            status = 403
        elif server.fails(url.path, server.requests.count(url.path)):
            status = 503
        elif not path.is_file():
            status, headers, body = server.absent
        else:
            body = server.content(path, self.headers.get("Range", ""))
            headers["ETag"] = f'"{zlib.crc32(body)}"'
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
        server.answer, server.absent, server.query = lambda target: None, (404, {}, b""), SECRET
        server.content = lambda path, wanted: path.read_bytes()
        server.handle_error = lambda *_: None  # a client may hang up on an answer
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
        "SECRET" not in caplog.text + repr(result._source) + (tmp_path / "report.html").read_text()
    )
    assert b"SECRET" not in (tmp_path / "map.tif").read_bytes()


def test_neighbouring_tiles_share_a_request(web, tmp_path):
    write(tmp_path / "a.tif", IMAGE, **TILED)
    assert gpuhist.histogram(web.url("a.tif")) == gpuhist.histogram(IMAGE)
    assert web.requests.count("/a.tif") < 99 / 4


def test_lzw(web, tmp_path):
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


def test_only_the_input_and_its_sidecars_are_asked_for(web, tmp_path):
    write(tmp_path / "ortho.tif", SMALL)
    gpuhist.segment_file(web.url("ortho.tif"), tmp_path / "map.tif", 3)
    assert [path for path in web.requests if not path.startswith("/ortho")] == []


@pytest.mark.parametrize(
    "absent", [(200, *PAGE), (400, {}, b""), (403, {}, b""), (200, {}, b"no"), (204, {}, b"")]
)
@pytest.mark.parametrize("name", ["a.tif", "2.zarr", "store"])
def test_an_odd_answer_to_a_guessed_name_means_absent(web, tmp_path, absent, name):
    if name == "a.tif":
        write(tmp_path / name, SMALL)
    else:
        zarr.create_array(tmp_path / name, data=SMALL, zarr_format=2 if "2" in name else 3)
    web.absent = absent
    gpuhist.segment_file(web.url(name), tmp_path / "map.tif", 3)
    assert_array_equal(read(tmp_path / "map.tif"), gpuhist.segment(SMALL, 3))


def test_a_sidecar_that_is_sent_whole_still_counts(web, tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write(tmp_path / "a.tif", SMALL, mask=(valid := SMALL[..., 0] % 2 > 0))
    whole = 200, {}, (tmp_path / "a.tif.msk").read_bytes()
    web.answer = lambda target: target.startswith("/a.tif.msk?") and whole
    assert gpuhist.histogram(web.url("a.tif")) == gpuhist.histogram(SMALL, mask=valid)


def test_a_refused_chunk_is_not_taken_for_an_empty_one(web, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=SMALL, chunks=(99, 99, 3))
    web.answer = lambda target: "/c/1/1/" in target and (403, {}, b"")
    with pytest.raises(gpuhist.InputError, match="403"):
        gpuhist.histogram(web.url("a.zarr"))


def test_signed_urls_and_redirects_go_out_as_they_are(web, tmp_path):
    write(tmp_path / "a.tif", SMALL)
    first, web.query = "/latest[1]%7E.tif?a=%2f'|&sig=x/", "type=image%2Ftiff&b=%3B%27&sig=%7e"
    redirect = 302, {"Location": f"/a.tif?{web.query}"}, b""
    web.answer = lambda target: target == first and redirect
    for prefix in ("", "/vsicurl/"):
        url = f"{prefix}http://127.0.0.1:{web.server_port}{first}"
        assert gpuhist.histogram(url) == gpuhist.histogram(SMALL)


def test_retry_after_is_obeyed_within_reason(web, tmp_path, monkeypatch):
    waits, sleep = [], http.asyncio.sleep
    monkeypatch.setattr(http.asyncio, "sleep", lambda wait: waits.append(wait) or sleep(0))
    write(tmp_path / "a.tif", SMALL)
    web.answer = lambda target: len(web.requests) == 1 and (429, {"Retry-After": 77}, b"")
    assert gpuhist.histogram(web.url("a.tif")) == gpuhist.histogram(SMALL)
    assert max(waits) == 77
    web.answer = lambda target: (503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, b"")
    with pytest.raises(StorageError, match="try again in"):
        gpuhist.histogram(web.url("a.tif"))


@pytest.mark.parametrize("for_good", [True, False])
def test_a_file_replaced_on_the_server_gives_no_map(web, tmp_path, for_good):
    old, new = (
        write(tmp_path / name, IMAGE + (name == "new.tif")) for name in ("a.tif", "new.tif")
    )
    replaced = []

    def content(path, wanted):
        start, end = map(int, re.findall(r"\d+", wanted))
        replaced.append(end - start > 1 << 17)
        return (new if replaced[-1] or (for_good and any(replaced)) else old).read_bytes()

    web.content = content
    with pytest.raises(gpuhist.InputError, match="changed while"):
        gpuhist.segment_file(web.url("a.tif"), tmp_path / "map.tif", 3)
    assert not list(tmp_path.glob("*map*"))


def test_a_batch_sees_a_change_behind_a_remote_vrt(web, tmp_path):
    rasterio.shutil.copy(write(tmp_path / "m.tif", SMALL), tmp_path / "a.vrt", driver="VRT")

    def status():
        return gpuhist.batch(web.url("a.vrt"), tmp_path / "maps", 3, overwrite=True).rows[0].status

    assert [status(), status()] == ["done", "skipped"]
    write(tmp_path / "m.tif", 255 - SMALL)
    assert status() == "done"


def test_remote_netcdf_is_refused_and_does_not_hang(web, tmp_path, cli):
    rasterio.shutil.copy(
        write(tmp_path / "a.tif", SMALL[..., 0]), tmp_path / "a.nc", driver="netCDF"
    )
    assert "download" in cli("segment", web.url("a.nc"), "-o", "map.tif", code=1).stderr


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    import s3fs

    moto = DomainDispatcherApplication(create_backend_app)

    def guarded(request, start):
        POLICY.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
        if POLICY.denies(request):
            start("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>"]
        return moto(request, start)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, guarded, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        absent = tmp_path_factory.mktemp("aws") / "absent"
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-SECRET",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": absent,
            "AWS_SHARED_CREDENTIALS_FILE": absent,
            "AWS_EC2_METADATA_DISABLED": "true",
            "CPL_AWS_AUTODETECT_EC2": "YES",
            "CPL_AWS_EC2_API_ROOT_URL": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, str(value))
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(use_listings_cache=False)
        files.mkdir("bucket")
        yield files
    server.shutdown()


@pytest.fixture
def policy(s3):
    """What the S3 server was asked, and what it refuses."""
    POLICY.requests.clear()
    yield POLICY
    POLICY.denies = lambda request: False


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
    assert sorted(s3.ls("bucket/out")) == [
        f"bucket/out/map.{end}" for end in ("tif", "tif.aux.xml", "zarr")
    ]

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


def test_names_behave_on_s3_as_on_disk(s3, policy, tmp_path):
    names = ["plot 1.tif", "plot #2.tif", "why?.tif", "a+b%20é.tif", "v1.0/[a].tif", "x.tif/y.tif"]
    s3.call_s3("put_object", Bucket="bucket", Key="2024.06/", Body=b"")
    for index, name in enumerate(names):
        place = TRANSFORM @ rasterio.Affine.translation(index * SMALL.shape[1], 0)
        path = write(tmp_path / "a.tif", SMALL + index, transform=place)
        s3.pipe_file(f"bucket/2024.06/{name}", path.read_bytes())
    gpuhist.segment_file("s3://bucket/2024.06/", tmp_path / "map.tif", 3)
    whole = np.hstack([SMALL + index for index in range(len(names))])
    assert_array_equal(read(tmp_path / "map.tif"), gpuhist.segment(whole, 3))
    assert all(path.startswith("/bucket") for _, path in policy.requests)

    zarr.create_array(tmp_path / "store", data=SMALL)
    s3.put(str(tmp_path / "store"), "bucket/plain/store", recursive=True)
    for location in ("s3://bucket/plain", "/vsis3/bucket/plain/store"):
        assert absolute(location).startswith("s3://")  # so GDAL's own client is never used
        assert gpuhist.histogram(location) == gpuhist.histogram(SMALL)


def test_overwriting_deletes_exact_keys_and_copies_metadata_last(s3, policy, tmp_path):
    path = write(tmp_path / "a.tif", SMALL)
    for name in ("map1", "map[1]"):
        gpuhist.segment_file(path, f"s3://bucket/glob/{name}.zarr", 2)
    before = s3.find("bucket/glob")
    policy.requests.clear()
    gpuhist.segment_file(path, "s3://bucket/glob/map[1].zarr", 3, overwrite=True)
    assert s3.find("bucket/glob") == before
    assert not [key for key in before if "partial" in key]

    def depths(method):
        """0 for a chunk, 1 for an array's metadata, 2 for the store's."""
        keys = [
            key.partition("/glob/map[1].zarr")[2] for verb, key in policy.requests if verb == method
        ]
        return [("/." in key) + key.startswith("/.") for key in keys if key]

    assert set(depths("PUT")) == set(depths("DELETE")) == {0, 1, 2}
    assert depths("PUT") == sorted(depths("PUT"))
    assert depths("DELETE") == sorted(depths("DELETE"), reverse=True)


def test_an_interrupted_copy_is_resumed(s3, policy, tmp_path):
    path, target = write(tmp_path / "a.tif", SMALL), "s3://bucket/cut/map.zarr"
    policy.denies = lambda request: (
        request["REQUEST_METHOD"] == "PUT" and "/cut/map.zarr/." in request["PATH_INFO"]
    )
    with pytest.raises(gpuhist.OutputError):
        gpuhist.segment_file(path, target, 3)
    policy.denies = lambda request: False
    assert gpuhist.segment_file(path, target, 3, resume=True).model == gpuhist.Model.load(target)
    assert s3.ls("bucket/cut") == ["bucket/cut/map.zarr"]


@pytest.mark.parametrize("name", ["new.tif", "new.zarr"])
def test_a_new_object_needs_no_right_to_delete(s3, policy, tmp_path, name):
    policy.denies = lambda request: (
        request["REQUEST_METHOD"] == "DELETE" or "delete" in request["QUERY_STRING"]
    )
    result = gpuhist.segment_file(write(tmp_path / "a.tif", SMALL), f"s3://bucket/{name}", 3)
    assert gpuhist.Model.load(result.output) == result.model


def test_the_variables_of_gdal(s3, policy, tmp_path, monkeypatch):
    content = write(tmp_path / "a.tif", SMALL).read_bytes()
    s3.call_s3("put_object", Bucket="bucket", Key="open.tif", Body=content, ACL="public-read")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    policy.denies = lambda request: request.get("HTTP_X_AMZ_REQUEST_PAYER") != "requester"
    assert gpuhist.histogram("s3://bucket/open.tif") == gpuhist.histogram(SMALL)

    monkeypatch.delenv("AWS_REQUEST_PAYER")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    policy.denies = lambda request: "HTTP_AUTHORIZATION" in request
    assert gpuhist.histogram("s3://bucket/open.tif") == gpuhist.histogram(SMALL)

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("AWS_S3_ENDPOINT", endpoint.removeprefix("http://"))
    monkeypatch.setenv("AWS_HTTPS", "NO")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert filesystem("s3://bucket")[0].endpoint_url == endpoint


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://ID:top/SECRET@bucket/a.tif", "s3://bucket/a.tif"),
        ("s3://ID:12/SECRET+/x@bucket/a@b.tif", "s3://bucket/a@b.tif"),
        ("s3://bucket/a.tif?X-Amz-Signature=SECRET", "s3://bucket/a.tif"),
        ("s3://bucket/a #1?.tif", "s3://bucket/a #1?.tif"),
        ("https://me@work:p/SEC#RET?@host:8/a.tif?sig=SECRET", "https://host:8/a.tif"),
        ("http://host:80/a@2x.png", "http://host:80/a@2x.png"),
        ("http://[::1]:80/a@2x.png", "http://[::1]:80/a@2x.png"),
        ("/vsizip//vsicurl/http://me:SECRET@h/a.zip?SECRET", "/vsizip//vsicurl/http://h/a.zip"),
    ],
)
def test_what_is_shown_of_a_url(url, public):
    assert shown(url) == public


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_a_task_asks_for_several_blocks_at_once(web, tmp_path, monkeypatch, name):
    monkeypatch.setattr("gpuhist.io.read.source.BLOCK_BYTES", 1 << 17)
    image = IMAGE.copy()
    image[:300] = 0  # a border, which is looked for in the same way
    local = write(tmp_path / "a.tif", image, **TILED)
    zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(256, 256, 3))
    waiting, most = [], []

    def slowly(path, wanted):
        waiting.append(path)
        most.append(len(waiting))
        time.sleep(0.02)
        waiting.pop()
        return path.read_bytes()

    web.content = slowly
    with warnings.catch_warnings(action="ignore", category=gpuhist.Notice):
        gpuhist.segment_file(web.url(name), tmp_path / "map.tif", 4, smooth=3, memory="1MB")
        gpuhist.segment_file(local.with_name(name), tmp_path / "local.tif", 4, smooth=3)
    assert_array_equal(read(tmp_path / "map.tif"), read(tmp_path / "local.tif"))
    assert max(most) >= 4


def test_a_remote_mosaic_is_opened_side_by_side_and_each_tile_decoded_once(
    web, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpuhist.io.read.source.BLOCK_BYTES", 1 << 20)
    image, names = scene(2560, 2560), {}
    for top, left in itertools.product(range(0, 2560, 640), repeat=2):
        names[f"/{top}-{left}.tif"] = name = f"{top}-{left}.tif"
        profile = TILED | {
            "compress": "zstd",
            "transform": TRANSFORM @ Affine.translation(left, top),
        }
        write(tmp_path / name, image[top : top + 640, left : left + 640], nodata=0, **profile)
    decoded, decode = [], imagecodecs.zstd_decode
    monkeypatch.setattr(
        imagecodecs, "zstd_decode", lambda tile, out: decoded.append(1) or decode(tile, out=out)
    )
    web.answer = lambda target: time.sleep(0.01)
    found = gpuhist.histogram(list(map(web.url, names.values())), memory="1MB")
    assert found == gpuhist.histogram(image, nodata=0)
    assert len(decoded) == 20 * 20
    asked = [path for path in web.requests if path in names]
    assert len(set(asked[:8])) > 4


def test_the_header_of_a_file_comes_with_its_size(web, tmp_path):
    write(tmp_path / "a.tif", IMAGE, **TILED)
    assert open_file(web.url("a.tif"), Settings()).raster.shape == IMAGE.shape[:2]
    assert web.requests.count("/a.tif") == 1
