import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from support.synthetic import make_patch_images, make_patient_table, write_images

import keras_risan as kr
from keras_risan.utils.allocator import tune_allocator

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
tune_allocator()
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.delenv("RISAN_DATA_DIR", raising=False)


@pytest.fixture
def run_cli(capsys):
    from keras_risan.cli.main import main

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def real_data():
    if "RISAN_TEST_DATA" not in os.environ:
        pytest.skip("RISAN_TEST_DATA is not set")
    return Path(os.environ["RISAN_TEST_DATA"])


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    make_patient_table(2000).to_csv(directory / "cases.csv", index=False)
    return kr.train(directory / "cases.csv", d=[0.2, 0.05], epochs=8, out=directory / "run")


@pytest.fixture
def table_run_copy(table_run, tmp_path):
    return shutil.copytree(table_run.directory, tmp_path / "copy")


@pytest.fixture(scope="session")
def image_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    write_images(directory / "images", *make_patch_images(400)[:2])
    return kr.train(directory / "images", coverage=0.9, epochs=5, out=directory / "run")
