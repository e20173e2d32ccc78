import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support.inject_write_faults import COMPLETED, FAILED
from support.score_tables import read_directory

import keras_risan as kr
from keras_risan.runs.directory import is_finished, lock_run_directory
from keras_risan.runs.transaction import open_transaction, read_committed_file


def read_visible_files(directory):
    files = read_directory(directory)
    return {name: content for name, content in files.items() if ".partial-" not in name}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("mode", ["fail", "kill"])
def test_a_fault_at_any_write_of_calibrate_leaves_the_old_state_or_the_new(scores_run, mode):
    command = [sys.executable, "-m", "support.inject_write_faults", "run", mode]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    lines = subprocess.check_output(command, text=True, env=environment).splitlines()
    *faulted, (completed, last_code) = [(line.split()[0], int(line.split()[1])) for line in lines]
    assert last_code == COMPLETED
    assert len(faulted) > 20
    old_state, new_state = read_directory("run"), read_directory(completed)
    assert old_state["pipeline.json"] != new_state["pipeline.json"]
    versions = set()
    for directory, code in faulted:
        is_published = Path(directory, "serving/2").exists()
        if code == FAILED:  # A command that reports a failure has cleaned up after itself.
            assert read_directory(directory) == old_state
        assert (code == -signal.SIGKILL) == (mode == "kill")
        versions.add(kr.load(directory).version)
        assert read_visible_files(directory) == (new_state if is_published else old_state)
    assert versions == {1, 2}


def test_a_reader_sees_the_old_state_until_the_serving_version_appears(scores_run, monkeypatch):
    observations, replace_path = [], os.replace

    def observe_and_replace(source, destination):
        run = kr.load("run")
        state = (run.version, run.score_store.version, run.pipeline.policy.point.coverage)
        observations.append((Path("run/serving/2").exists(), *state))
        replace_path(source, destination)

    monkeypatch.setattr(os, "replace", observe_and_replace)
    kr.calibrate("run", coverage=0.5)
    assert set(observations) == {(False, 1, 1, None), (True, 2, 2, 0.5)}


def test_an_interrupt_during_the_commit_restores_every_file(scores_run, monkeypatch):
    old_state, replace_path = read_directory("run"), os.replace

    def interrupt_publication(source, destination):
        if Path(destination).parts[-2:] == ("serving", "2"):
            raise KeyboardInterrupt
        replace_path(source, destination)

    monkeypatch.setattr(os, "replace", interrupt_publication)
    with pytest.raises(KeyboardInterrupt):
        kr.calibrate(scores_run, coverage=0.5)
    assert read_directory("run") == old_state
    assert scores_run.version == 1


def test_a_file_system_without_hard_links_is_supported(scores_run, monkeypatch):
    def refuse_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse_link)
    assert kr.calibrate("run", coverage=0.5).version == 2


def test_replaced_files_keep_their_mode(scores_run):
    Path("run/scores.npz").chmod(0o600)
    kr.calibrate("run", coverage=0.5)
    assert stat.S_IMODE(Path("run/scores.npz").stat().st_mode) == 0o600


def test_a_new_file_is_invisible_until_the_commit(tmp_path, monkeypatch):
    observations, replace_path = [], os.replace

    def replace_and_observe(source, destination):
        replace_path(source, destination)
        observations.append(((tmp_path / "metrics.json").exists(), is_finished(tmp_path)))

    monkeypatch.setattr(os, "replace", replace_and_observe)
    with lock_run_directory(tmp_path), open_transaction(tmp_path, 1) as transaction:
        (transaction.staging_directory / "metrics.json").write_text("{}")
    assert observations == [(False, False), (True, False), (True, True)]
    assert read_committed_file(tmp_path, "metrics.json") == b"{}"


def test_recovery_touches_nothing_outside_the_run(scores_run):
    Path("outside.txt").write_text("kept")
    Path("run/.journal").mkdir()
    Path("run/.journal/manifest").write_text('{"names": ["../outside.txt"], "version": null}')
    kr.load("run")
    assert Path("outside.txt").read_text() == "kept"
    assert not Path("run/.journal").exists()
