"""Names reach the terminal as text."""

import re

import pytest

from gpuhist.cli.terminal import printable
from tests.images import scene, write

NAME = "a\x1b[2J\x1b]0;title\x07\x9b\r\n\u202eKöln"
SPELLED = r"a\x1b[2J\x1b]0;title\x07\x9b\r\n\u202eKöln"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["batch", "tiles", "-o", "maps"], 1),
        (["segment", "sound.tif", "-o", f"{NAME}.tif"], 0),
        (["segment", f"{NAME}.png", "-o", "map.tif"], 1),
    ],
)
def test_control_characters_are_spelled_out(tmp_path, cli, arguments, code):
    (tmp_path / "tiles").mkdir()
    (tmp_path / f"tiles/{NAME}.tif").write_text("damaged")
    write(tmp_path / "sound.tif", scene())
    done = cli(*arguments, code=code)
    assert SPELLED in done.stderr
    assert not re.search("[\x1b\x07\x9b\u202e]", done.stdout + done.stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        [NAME],
        [f"--{NAME}"],
        ["doctor", NAME],
        ["doctor", f"--{NAME}"],
        ["sample", "a.tif", "--size", NAME],
    ],
)
def test_nor_do_they_come_back_in_a_usage_error(cli, arguments):
    shown = cli(*arguments, code=2).stderr
    assert r"a\x1b[2J" in shown
    assert not re.search("[\x1b\x07\x9b\u202e]", shown)


def test_other_text_is_left_alone():
    assert printable("C:\\Köln 東京 [1]\udcff") == "C:\\Köln 東京 [1]\\udcff"
