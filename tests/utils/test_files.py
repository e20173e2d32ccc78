import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import read_json, require_safe_output, write_atomically, write_text


def test_failed_write_keeps_the_old_content_and_leaves_no_partial_file():
    write_text(path := Path("out/a.csv"), "old")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as partial:
        partial.write_text(str(1 / 0))
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode(mode):
    (path := Path("a.csv")).touch()
    path.chmod(mode)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_symbolic_link_is_written_through():
    Path("target.csv").write_text("old")
    (link := Path("link.csv")).symlink_to("target.csv")
    write_text(link, "new")
    assert (link.is_symlink(), Path("target.csv").read_text()) == (True, "new")


def test_fifo_is_written_to():
    os.mkfifo(path := Path("pipe"))
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(path.read_text)
        write_text(path, "new")
        assert (reader.result(10), path.is_fifo()) == ("new", True)


@pytest.mark.parametrize("source", ["data/a.csv", "data", "link.csv"])
def test_output_that_is_an_input_is_rejected(source):
    write_text(path := Path("data/a.csv"), "rows")
    Path("link.csv").symlink_to(path)
    with pytest.raises(RisanError, match="must not replace the input"):
        require_safe_output(path, [None, source])


def test_truncated_json_is_named():
    Path("metrics.json").write_text('{"test": ')
    with pytest.raises(RisanError, match=r"metrics\.json is damaged"):
        read_json(Path("metrics.json"))
