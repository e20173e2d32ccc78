from pathlib import Path

import pytest

import keras_risan as kr
from keras_risan.runs.directory import (
    create_run_directory,
    lock_run_directory,
    require_new_directory,
    require_outside_runs,
)


def test_a_finished_run_is_never_replaced(scores_run):
    with pytest.raises(kr.RisanError, match=r"never replaced\. Choose"):
        require_new_directory("run")


def test_an_unfinished_run_gets_the_resume_command(scores_run):
    Path("run/metrics.json").unlink()
    for action in (require_new_directory, kr.load):
        with pytest.raises(kr.RisanError, match="risan train --resume run"):
            action("run")


def test_a_second_writer_is_refused(scores_run):
    with lock_run_directory(Path("run")), pytest.raises(kr.RisanError, match="Another command"):
        kr.calibrate("run", d=0.3)


def test_default_directories_are_distinct():
    with create_run_directory(None, "a b") as first, create_run_directory(None, "a b") as second:
        assert first != second
        assert first.parent == second.parent == Path("runs")


@pytest.mark.parametrize("out", [None, "new/run"])
def test_a_directory_without_a_config_is_removed(out):
    with create_run_directory(out, "name") as directory:
        assert directory.is_dir()
    assert not directory.exists()


@pytest.mark.parametrize(
    "name",
    [
        "run/metrics.json",
        "run/model.keras",
        "run/serving/9/x.csv",
        "link.csv",
        "run/../run/report.html",
    ],
)
def test_a_file_of_any_run_is_not_an_output(scores_run, name):
    Path("link.csv").symlink_to("run/scores.npz")
    with pytest.raises(kr.RisanError, match="must not replace a file of the run"):
        require_outside_runs(Path(name))


@pytest.mark.parametrize("name", ["run/audit.csv", "report.html", "other/metrics.json"])
def test_other_paths_are_allowed(scores_run, name):
    assert require_outside_runs(Path(name)) is None
