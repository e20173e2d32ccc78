import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.score_tables import create_scores_run, make_score_table, replace_slow_writers
from support.synthetic import make_patient_table

import keras_risan as kr
from keras_risan.data.dataset import InputBatch
from keras_risan.workflows.predict import SpotCheckSampler

FIELDS = ["prediction", "abstain", "best_guess", "confidence", "reason", "reason_column"]


@pytest.fixture
def run(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    return create_scores_run(500)


def read_output(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def test_columns_are_matched_by_name(table_run, run_cli):
    frame = make_patient_table(300, seed=1).drop(columns="outcome")
    frame.to_csv("plain.csv", index=False)
    reordered = frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    reordered.to_csv("reordered.csv", index=False, sep=";", decimal=",")
    plain = read_output(run_cli("predict", table_run.directory, "plain.csv").out)
    assert list(plain) == ["case id", *FIELDS]
    assert plain["case id"].tolist() == frame["case id"].tolist()
    assert plain["prediction"].tolist() == table_run.predict(frame)["prediction"].tolist()
    assert read_output(run_cli("predict", table_run.directory, "reordered.csv").out).equals(plain)
    with pytest.raises(kr.RisanError, match="lacks the columns 'age'"):
        table_run.predict(frame.drop(columns="age"))


def test_invalid_rows_get_a_reason_and_their_cells_are_named(table_run, run_cli):
    Path("new.csv").write_text(
        "case id,age,dose (mg),site,smoker,seen,note\n"
        "007,20,9,North,False,2021-01-01,saw patient 1 today\n"
        "=1+1,60,9,Atlantis,False,2021-01-01,\n"
        ",,,,,,\n"
        "far,20000,9,North,False,2021-01-01,\n"
        "word,young,9,North,False,2021-01-01,\n"
    )
    result = run_cli("predict", table_run.directory, "new.csv")
    table = read_output(result.out)
    assert table["case id"].tolist() == ["007", "'=1+1", "", "far", "word"]
    assert table["prediction"].tolist() == ["well", "", "", "", ""]
    assert table["reason"].tolist()[2:] == ["invalid_input"] * 3
    assert table["reason_column"].tolist()[3:] == ["age", "age"]
    assert "'site', 1 cell is not seen in training, such as 'Atlantis'" in result.err
    assert "'age', 1 cell is invalid, such as 'young'" in result.err


def test_a_decisive_column_that_arrives_empty_is_named(table_run, run_cli):
    make_patient_table(20, 1).assign(age=None).to_csv("new.csv", index=False)
    result = run_cli("predict", table_run.directory, "new.csv")
    table = read_output(result.out)
    assert set(table["reason"] + " " + table["reason_column"]) == {"out_of_distribution age"}
    assert "'age', 20 cells are missing, unlike in training." in result.err


def test_redirected_decisions_are_utf8_in_any_locale(table_run, monkeypatch):
    make_patient_table(1, 1).assign(**{"case id": "Жé"}).to_csv("new.csv", index=False)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "keras_risan", "predict", table_run.directory, "new.csv"]
    assert read_output(subprocess.check_output(command).decode())["case id"].tolist() == ["Жé"]


def test_a_table_is_predicted_without_a_framework(table_run):
    make_patient_table(5, 1).to_csv("new.csv", index=False)
    script = (
        "import sys; from keras_risan.cli.main import main\n"
        "assert main(['predict', sys.argv[1], 'new.csv']) == 0\n"
        "assert not {'keras', 'tensorflow', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, table_run.directory], text=True)
    assert output.count("\n") == 6


@pytest.mark.parametrize(("probability", "has_warning"), [(None, False), (0.6, True)])
def test_a_shifted_abstention_rate_is_reported(run, probability, has_warning):
    table, messages = make_score_table(500, 1), []
    run.predict(table.assign(p_fraud=0.6, p_ok=0.4) if probability else table, messages.append)
    assert any("far from" in message for message in messages) == has_warning


def test_top_k_and_probabilities_follow_the_decision_fields(run):
    table = make_score_table(20, 1).set_axis(range(100, 120))
    decisions = run.predict(table, top_k=1, probabilities=True)
    extras = ["top_1", "top_1_probability", "probability_fraud", "probability_ok"]
    assert list(decisions) == ["id", *FIELDS, *extras]
    assert decisions.index.equals(table.index)
    assert decisions["top_1_probability"].tolist() == decisions["confidence"].tolist()


def test_an_id_column_named_like_a_field_is_renamed(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    table = make_score_table(200).rename(columns={"id": "reason"})
    decisions = kr.calibrate(table, columns={"reason": "id"}).predict(table)
    assert decisions["input_reason"].tolist() == table["reason"].tolist()


def test_the_spot_check_marks_a_share_of_the_answered_rows(run):
    decisions = run.predict(make_score_table(20_000, 1), spot_check=0.05)
    assert not decisions.loc[decisions["abstain"], "spot_check"].any()
    assert decisions.loc[~decisions["abstain"], "spot_check"].mean() == pytest.approx(
        0.05, abs=0.007
    )


def test_the_spot_check_is_the_same_for_a_file_and_after_recalibration(run):
    table = make_score_table(500, 1).round(6)
    table.to_csv("new.csv", index=False)
    before = run.predict(table, spot_check=0.3)
    after = kr.calibrate("run", coverage=1.0).predict("new.csv", spot_check=0.3)
    assert (before["spot_check"] == after["spot_check"])[~before["abstain"]].all()


@settings(max_examples=20)
@given(st.lists(st.integers(0, 49), unique=True, min_size=1), st.booleans())
def test_a_spot_check_number_does_not_depend_on_other_rows(indices, has_ids):
    x, ids = np.arange(100, dtype="float32").reshape(50, 2), np.arange(50).astype(str)
    expected = SpotCheckSampler("key").draw_numbers(InputBatch(x, ids if has_ids else None))
    batch = InputBatch(x[indices], ids[indices] if has_ids else None)
    assert SpotCheckSampler("key").draw_numbers(batch).tolist() == expected[indices].tolist()


def test_identical_rows_are_sampled_independently_in_any_chunks():
    x, sampler = np.zeros((4000, 2), "float32"), SpotCheckSampler("key")
    numbers = np.concatenate([sampler.draw_numbers(InputBatch(part)) for part in np.split(x, 8)])
    assert np.mean(numbers < 0.1) == pytest.approx(0.1, abs=0.02)
    assert numbers.tolist() == SpotCheckSampler("key").draw_numbers(InputBatch(x)).tolist()


def test_a_percentage_is_not_a_share(run):
    with pytest.raises(kr.RisanError, match="`spot_check` must be"):
        run.predict(make_score_table(5), spot_check=5)


@pytest.mark.parametrize("out", ["new.csv", "scores.csv", "run/pipeline.json"])
def test_the_output_never_replaces_an_input(run_cli, monkeypatch, out):
    replace_slow_writers(monkeypatch.setattr)
    for name in ("scores.csv", "new.csv"):
        make_score_table(100).to_csv(name, index=False)
    kr.calibrate("scores.csv", out="run")
    before = Path(out).read_bytes()
    assert run_cli("predict", "run", "new.csv", "--out", out).code == 2
    assert Path(out).read_bytes() == before
