import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.score_tables import (
    create_scores_run,
    hide_unreviewed_labels,
    make_score_table,
    replace_slow_writers,
)
from support.synthetic import make_patch_images, make_patient_table, write_images

import keras_risan as kr

STORED = Path(__file__).parents[1] / "stored_runs"


@pytest.fixture
def run(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    return create_scores_run(max_error=0.05)


def test_the_training_file_gives_the_test_metrics(table_run):
    metrics, expected = table_run.evaluate(table_run.config["dataset"]), table_run.metrics["test"]
    assert (metrics["n"], metrics["cost_risk"]) == (
        expected["n"],
        pytest.approx(expected["cost_risk"]),
    )


def test_the_exit_code_gives_the_verdict(run, run_cli):
    table = make_score_table(6000, 1)
    easy = table[(table["p_fraud"] - 0.5).abs() > 0.45]
    shuffled = table.assign(label=table["label"].sample(frac=1, random_state=0).to_numpy())
    for frame, code in ((easy, 0), (shuffled, 3), (easy[:10], 4)):
        frame.to_csv("check.csv", index=False)
        result = run_cli("evaluate", "run", "check.csv", "--json")
        assert (result.code, json.loads(result.out)["n"]) == (code, len(frame))


def test_naturally_repeated_rows_and_empty_groups_are_counted(monkeypatch):
    import keras

    def make_accounts(seed):
        rng = np.random.default_rng(seed)
        x = rng.gamma(2, size=(1000, 3)) * (rng.random((1000, 1)) > 0.3)
        owners = np.where(rng.random(1000) < 0.4, "", [f"{seed}-{n // 2}" for n in range(1000)])
        return pd.DataFrame(x, columns=list("abc")).assign(owner=owners, y=x[:, 0] > 1)

    replace_slow_writers(monkeypatch.setattr)
    classifier = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    classifier.set_weights([np.array([[4.0], [0], [0]]), np.array([-4.0])])
    run = kr.calibrate(classifier, make_accounts(0), group="owner", d=0.1)
    assert run.evaluate(make_accounts(1))["n"] == 1000


def test_labels_that_depend_on_the_decisions_are_refused(run):
    table = make_score_table(3000, 1)
    reviewed = hide_unreviewed_labels(table, run.predict(table, spot_check=0.1))
    with pytest.raises(kr.RisanError, match="`decisions`"):
        run.evaluate(reviewed)
    metrics = run.evaluate(reviewed[reviewed["label"] != ""])
    assert any("selected by the model's own" in line for line in run.summary(metrics))


@pytest.mark.parametrize("noisy_site", [None, "east"])
def test_a_risen_error_is_reported(run, noisy_site):
    warnings = run.evaluate(make_score_table(6000, 1, noisy_site))["warnings"]
    assert [warning.startswith("Warning: the error has risen") for warning in warnings] == [
        True
    ] * bool(noisy_site)


def test_by_finds_the_worse_subgroup(run):
    table = make_score_table(6000, 1, noisy_site="east")
    table.loc[::2, "site"] = table["site"].str.upper()
    groups = run.evaluate(table, by="site")["by"]["groups"]
    assert {g["label"].lower(): g["is_worse"] for g in groups} == {
        "east": True,
        "north": False,
        "south": False,
    }
    assert all(g["selective_risk_interval"][0] < g["selective_risk"] for g in groups)


@pytest.mark.parametrize(
    ("by", "group_count"), [("class", 2), ("label", 2), ("p_ok", 4), ("id", 51)]
)
def test_by_bounds_the_number_of_subgroups(run, by, group_count):
    groups = run.evaluate(make_score_table(400, 1), by=by)["by"]["groups"]
    assert (len(groups), sum(group["n"] for group in groups)) == (group_count, 400)


def test_by_prints_each_subgroup(run):
    metrics = run.evaluate(make_score_table(1000, 1), by="site")
    for group in metrics["by"]["groups"]:
        (line,) = [line for line in run.summary(metrics) if group["label"] in line]
        assert f"{group['selective_risk_interval'][1]:.1%}" in line


def test_by_needs_columns(run):
    table = make_score_table(50, 1)
    with pytest.raises(kr.RisanError, match="`by` must be 'class'"):
        run.evaluate((table[["p_fraud", "p_ok"]].to_numpy(), table["label"]), by="site")


def test_no_column_has_drifted_in_data_from_the_same_source(table_run):
    drift = table_run.evaluate(make_patient_table(1000, 1))["drift"]
    assert {entry["column"] for entry in drift} >= {"age", "site"}
    assert not any(entry["is_drifted"] for entry in drift)


def test_the_report_names_the_most_drifted_column(table_run):
    table = make_patient_table(1000, 1).assign(**{"dose (mg)": lambda t: t["dose (mg)"] + 3})
    drift = table_run.evaluate(table, by="site", out="month.html")["drift"]
    assert [entry["column"] for entry in drift if entry["is_drifted"]] == ["dose (mg)"]
    assert "dose (mg)" in Path("month.html").read_text(encoding="utf-8")


def test_the_report_never_replaces_an_input(run):
    make_score_table(50, 1).to_csv("new.csv", index=False)
    for out in ("new.csv", "run/report.html"):
        with pytest.raises(kr.RisanError, match="must not replace"):
            run.evaluate("new.csv", out=out)


def test_logged_regression_decisions_give_the_same_error():
    run = kr.load(shutil.copytree(STORED / "v1-regression", "run"))
    table = make_patient_table(200, 1)
    actual, expected = run.evaluate(table, decisions=run.predict(table)), run.evaluate(table)
    assert actual["selective_risk"] == pytest.approx(expected["selective_risk"])


def test_images_moved_into_class_directories_join_by_file_name():
    run = kr.load(shutil.copytree(STORED / "v1-images", "run"))
    x, y, _ = make_patch_images(20, seed=3)
    write_images(Path("new"), x, y)
    for index, directory in enumerate(sorted(Path("new").iterdir())):
        shutil.copytree(directory, "inbox", dirs_exist_ok=True)
        directory.rename(f"new/{index}")
    actual, expected = run.evaluate("new", decisions=run.predict("inbox")), run.evaluate("new")
    assert actual["confusion"] == expected["confusion"]
