"""The table of options gives each call its checks and its help, and the command its flags."""

import csv
import inspect
import json
import re
import typing
from dataclasses import fields

import numpy as np
import pytest
import rasterio.shutil
from click.testing import CliRunner

import gpuhist
from gpuhist import OptionError, OutputError
from gpuhist.cli.commands import app
from gpuhist.core.options import OPTIONS
from gpuhist.core.settings import FitOptions, Settings
from tests.images import scene, write

IMAGE = scene(32, 32)
CALLS = [name for name in gpuhist.__all__ if inspect.isfunction(getattr(gpuhist, name))]
REQUIRED = {"output": "b.tif", "folder": "maps", "sources": "a.tif", "images": IMAGE[None]}
REQUIRED |= {"map": "a.tif", "min_area": 2}


def parameters(call):
    own = [name for name in inspect.signature(call).parameters if name != "options"]
    keywords = typing.get_args(typing.get_type_hints(call).get("options"))
    return own + [name for group in keywords for name in group.__annotations__]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.tif", IMAGE)


def invoke(arguments):
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def test_each_setting_is_in_the_table():
    settings = {item.name for item in fields(Settings)} - {"literal"}
    assert FitOptions.__annotations__.keys() <= settings <= OPTIONS.keys()


@pytest.mark.parametrize("name", CALLS)
def test_help_describes_each_parameter_once(name):
    call = getattr(gpuhist, name)
    described, returns, raises, examples = re.split(r"\n\w+\n-+\n", call.__doc__)[1:]
    assert sorted(re.findall(r"^(\w+) : ", described, re.MULTILINE)) == sorted(parameters(call))
    assert returns.strip()
    assert "OptionError" in raises
    assert ">>>" in examples


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("wrong", [object(), 1.5j, b"no"], ids=["object", "complex", "bytes"])
def test_any_argument_of_a_wrong_type(name, wrong):
    call = getattr(gpuhist, name)
    own = inspect.signature(call).parameters.values()
    needed = [p.name for p in own if p.name == "image" or p.default is p.empty]
    sound = {key: REQUIRED.get(key, IMAGE[..., 0]) for key in needed if key != "options"}
    for parameter in parameters(call):
        with pytest.raises(OptionError, match=f"`{parameter}`"):
            call(**sound | {parameter: wrong})


@pytest.mark.parametrize(
    "option",
    [
        *({name: 1} for name in ("select", "progress", "model", "mask", "grid", "stack")),
        *({name: "no"} for name in ("clip", "overwrite", "resume", "scale", "init")),
        *({name: True} for name in ("k", "bands", "nodata", "thresholds", "memory", "smooth")),
        {"method": 3},
        {"device": ["cpu"]},
        {"select": {"time": "0"}},
        {"scale": {1: 2}},
    ],
    ids=str,
)
def test_near_misses(option):
    with pytest.raises(OptionError, match=f"`{next(iter(option))}` must be"):
        gpuhist.segment_file("a.tif", "b.tif", **option)


def test_numpys_scalars_are_welcome():
    model = gpuhist.fit(IMAGE, np.int8(2), clip=np.False_, bands=np.array([2]), scale=np.float32(2))
    assert model == gpuhist.fit(IMAGE, 2, clip=False, bands=2, scale=2)


@pytest.mark.parametrize("name", ["", *app.commands])
def test_the_commands_help_shows_no_python(name):
    shown = invoke(f"{name} --help").output
    assert "gpuhist" in shown
    assert not re.search(r"<(bool|str|int|list)|`", shown)


def test_a_message_spells_an_option_as_it_is_typed(cli):
    with pytest.raises(OptionError, match=r"^`max_iter` must be"):
        gpuhist.fit(IMAGE, max_iter=0)
    assert (
        "--max-iter must be" in cli("fit", "a.tif", "-o", "m.json", "--max-iter", 0, code=2).stderr
    )


def test_so_do_the_rows_of_a_batch(tmp_path):
    printed = json.loads(invoke("batch a.tif -o maps --bands 9 --json").stdout)
    (row,) = csv.DictReader((tmp_path / "maps/summary.csv").read_text("utf-8-sig").splitlines())
    assert "--bands names band 9" in printed["images"][0]["error"]
    assert "--bands names band 9" in row["error"]


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ("a.vrt", "a.tif"),
        ("a.tif", "a.tif.aux.xml"),
        ("a.vrt", "a.tif.aux.xml"),
        ("a.tif --mask other.vrt", "other.vrt"),
        ("a.tif --mask other.vrt", "other.img"),
        ("a.tif --grid other.vrt", "other.img"),
    ],
)
@pytest.mark.parametrize(
    "command", ["segment -o b.tif --stats", "segment -o b.tif --report", "fit -o"]
)
def test_a_side_output_replaces_nothing_that_is_read(tmp_path, command, arguments, victim):
    write("other.img", np.ones((32, 32), np.uint8))
    for image, vrt in (("a.tif", "a.vrt"), ("other.img", "other.vrt")):
        rasterio.shutil.copy(image, vrt, driver="VRT")
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset></PAMDataset>")
    before = (tmp_path / victim).read_bytes()
    with pytest.raises((OutputError, OptionError), match=r"part of the input|writes a model"):
        invoke(f"{command} {victim} {arguments} --overwrite")
    assert (tmp_path / victim).read_bytes() == before


def test_nor_the_model_but_its_own_last_version(tmp_path):
    for _ in range(2):
        assert invoke("fit a.tif -o m.json --overwrite").exit_code == 0
    with pytest.raises(OutputError, match="part of the input"):
        invoke("segment a.tif -o b.tif --model m.json --stats m.json --overwrite")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fit_names_the_device_for_a_saved_histogram(device):
    gpuhist.histogram(IMAGE[..., 0]).save("counts.npz")
    printed = json.loads(invoke(f"fit counts.npz -o m.json --device {device} --json").stdout)
    assert printed["device"] == device
    assert gpuhist.Model.load("m.json").centers.tolist() == printed["centers"]
