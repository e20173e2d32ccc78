import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from support.score_tables import make_score_table, read_directory, replace_slow_writers
from support.synthetic import make_blobs, make_patient_table

import keras_risan as kr


@pytest.fixture(autouse=True)
def skip_slow_writers(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)


def make_multiclass_scores(row_count, class_count=3, seed=0):
    rng = np.random.default_rng(seed)
    logits = 4 * rng.normal(size=(row_count, class_count))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def test_a_scores_file_gives_a_served_run_without_importing_tensorflow():
    import tensorflow as tf

    make_score_table(2000).to_csv("scores.csv", index=False)
    script = (
        "import sys; from keras_risan.cli.main import main\n"
        "code = main('calibrate scores.csv --target label --max-error 0.05 --out run'.split())\n"
        "assert code == 0 and not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "1,800 certification rows" in output
    assert "Warning" not in output
    assert "Guarantee" in Path("run/report.html").read_text(encoding="utf-8")
    table = make_score_table(200, 1)
    served = tf.saved_model.load("run/serving/1").signatures["serving_default"](
        p_fraud=tf.constant(table["p_fraud"]), p_ok=tf.constant(table["p_ok"])
    )
    expected = kr.load("run").predict(table)
    assert served["prediction"].numpy().astype(str).tolist() == expected["prediction"].tolist()
    assert 0 < expected["abstain"].mean() < 1


def test_the_guarantee_holds_on_new_scores():
    run = kr.calibrate(make_score_table(5000), max_error=0.05, out="run")
    metrics = run.evaluate(make_score_table(50_000, 1))
    assert metrics["selective_risk"] <= 0.05
    assert metrics["coverage"] > 0.6


def test_a_later_guarantee_uses_every_calibration_row():
    run = kr.calibrate(kr.calibrate(make_score_table(2000), out="run"), max_error=0.05)
    assert run.policy.certificate["rows"] == 1600
    assert run.metrics["test"]["n"] == 400


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (lambda t: t.rename(columns={"p_fraud": "fraud", "p_ok": "ok"}), {}),
        (lambda t: t[["id", "p_ok", "p_fraud", "label"]], {}),
        (lambda t: t.assign(p_fraud=np.log(t["p_fraud"]) + 3, p_ok=np.log(t["p_ok"]) + 3), {}),
        (lambda t: t.drop(columns="p_ok"), {"positive": "fraud"}),
        (
            lambda t: t.assign(score=logit(t["p_fraud"]))[["score", "label"]],
            {"positive": "fraud", "score_type": "logits"},
        ),
        (
            lambda t: t.rename(columns={"p_fraud": "b", "p_ok": "a"}),
            {"score_columns": ["a", "b"], "classes": ["ok", "fraud"]},
        ),
    ],
    ids=["no prefix", "reordered", "logits", "one column", "one logit", "named columns"],
)
def test_each_layout_of_scores_gives_chows_rule(transform, options):
    run = kr.calibrate(transform(make_score_table(3000)), d=0.1, target="label", **options)
    new = make_score_table(1000, 1)
    decisions = run.predict(transform(new).drop(columns="label"))
    assert ((decisions["best_guess"] == "fraud") == (new["p_fraud"] > 0.5)).all()
    assert np.mean(decisions["abstain"] == new["p_fraud"].between(0.1, 0.9)) > 0.93


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda t: t.rename(columns={"p_fraud": "a", "p_ok": "b"}), {}, "`score_columns`"),
        (lambda t: t.rename(columns={"p_fraud": "p_ok", "p_ok": "p_fraud"}), {}, "they match 8"),
        (
            lambda t: t.rename(columns={"p_ok": "score"})[["score", "label"]],
            {"positive": "fraud"},
            "`positive`",
        ),
        (lambda t: t, {"classes": ["ok", "theft"]}, "Unknown label 'fraud'"),
        (lambda t: t, {"score_type": "odds"}, "Unknown score type"),
        (lambda t: t, {"decisions": "d.csv"}, "`decisions` does not apply"),
        (lambda t: t[:30], {"max_error": 0.01}, "cannot be certified"),
    ],
)
def test_unusable_scores_are_refused_before_a_run_is_written(transform, options, message):
    with pytest.raises(kr.RisanError, match=message):
        kr.calibrate(transform(make_score_table(500)), out="run", **options)
    assert not Path("run").exists()


@pytest.mark.parametrize("prefix", ["p_", ""])
def test_a_class_that_no_label_has_keeps_its_column(prefix):
    logits, y = make_multiclass_scores(900)
    names = np.array(["cat", "dog", "fox"])
    table = pd.DataFrame(softmax(logits, axis=1), columns=[prefix + name for name in names])
    run = kr.calibrate(table.assign(age=y + 30, label=names[y])[y < 2], d=0.2)
    assert run.predict(table)["best_guess"].tolist() == names[logits.argmax(axis=1)].tolist()


@pytest.mark.parametrize("convert", [np.asarray, lambda z: softmax(z, axis=1), pd.DataFrame])
def test_arrays_of_scores_are_calibrated(convert):
    logits, y = make_multiclass_scores(1000)
    run = kr.calibrate(convert(logits), np.array(["a", "b", "c"])[y], coverage=0.7)
    new_logits, new_y = make_multiclass_scores(1000, seed=1)
    decisions = run.predict(convert(new_logits))
    assert decisions["best_guess"].tolist() == [*np.array(["a", "b", "c"])[new_logits.argmax(1)]]
    metrics = run.evaluate((convert(new_logits), np.array(["a", "b", "c"])[new_y]))
    assert metrics["coverage"] == pytest.approx(0.7, abs=0.06)


def test_the_label_column_is_found_by_its_name():
    run = kr.calibrate(make_score_table(200)[["label", "p_fraud", "p_ok"]])
    assert (run.schema.target, run.config["classes"]) == ("label", ["fraud", "ok"])


def test_a_vector_of_scores_belongs_to_the_second_class():
    table = make_score_table(500)
    run = kr.calibrate((table["p_fraud"].to_numpy(), table["label"] == "fraud"), d=0.1)
    assert run.predict(np.array([0.999, 0.001, 0.5]))["prediction"].tolist() == [True, False, ""]


def test_invalid_scores_are_abstained_on():
    run = kr.calibrate(make_score_table(500), d=0.1)
    decisions = run.predict(np.array([[1.0, 0.0], [np.nan, 0.0], [7.0, -6.0]]))
    assert decisions["reason"].tolist() == ["", "invalid_input", "invalid_input"]


def test_a_guarantee_per_column_restricts_only_the_noisy_subgroup():
    run = kr.calibrate(make_score_table(9000, noisy_site="east"), max_error=0.1, per="site")
    metrics = run.evaluate(make_score_table(9000, 1, noisy_site="east"), by="site")
    coverages = {group["label"]: group["coverage"] for group in metrics["by"]["groups"]}
    assert coverages["east"] == 0
    assert min(coverages["north"], coverages["south"]) > 0.75


def test_repeated_entities_stay_in_one_role():
    table = make_score_table(3000).assign(id=np.arange(3000) // 6)
    store = kr.calibrate(table.rename(columns={"id": "patient_id"}), d=0.1).score_store
    assert not set(store.ids[store.roles == "test"]) & set(store.ids[store.roles != "test"])


def test_rows_in_date_order_are_tested_and_certified_on_the_latest():
    table = make_score_table(3000).assign(date=pd.date_range("2020", periods=3000).astype(str))
    store = kr.calibrate(table, target="label", max_error=0.1).score_store
    numbers = np.array([int(name.partition("-")[2]) for name in store.ids])
    assert numbers[store.roles == "calibrate"].max() < numbers[store.roles == "certify"].min()
    assert numbers[store.roles == "certify"].max() < numbers[store.roles == "test"].min()


def test_a_dry_run_of_a_new_model_writes_nothing():
    run = kr.calibrate(make_score_table(500), d=0.1, out="run", dry_run=True)
    assert "answers" in run.summary()[0]
    assert len(run.predict(make_score_table(5, 1))) == 5
    assert not os.listdir()


def test_an_estimator_is_used_and_never_stored():
    x, y = make_blobs(1500, 3, deviation=2.0)
    estimator = LogisticRegression().fit(x[:500], y[:500])
    run = kr.calibrate(estimator, (x[500:1000], y[500:1000]), coverage=0.8, out="run")
    decisions = run.predict(x[1000:])
    assert decisions["best_guess"].tolist() == estimator.predict(x[1000:]).tolist()
    assert run.evaluate((x[1000:], y[1000:]))["coverage"] == pytest.approx(0.8, abs=0.08)
    assert not any(b"sklearn" in content for content in read_directory("run").values())
    pd.testing.assert_frame_equal(kr.load("run", estimator).predict(x[1000:]), decisions)
    scores = estimator.predict_proba(x[1000:])
    pd.testing.assert_frame_equal(kr.load("run").predict(scores), decisions)
    with pytest.raises(kr.RisanError, match="model=estimator"):
        kr.load("run").predict(x)
    with pytest.raises(kr.RisanError, match="the run's classes"):
        kr.load("run", LogisticRegression().fit(x, y % 2))
    with pytest.raises(kr.RisanError, match="predict_proba failed"):
        run.predict(x[:, :3])


def test_an_estimator_of_named_columns_takes_frames_and_files():
    training, held_out, new = (make_patient_table(600, seed) for seed in range(3))
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    features = ["age", "site", "smoker"]
    estimator = make_pipeline(encoder, LogisticRegression(max_iter=500))
    estimator.fit(training[features], training["outcome"])
    held_out.to_csv("held_out.csv", index=False)
    new.to_csv("new.csv", index=False)
    run = kr.calibrate(estimator, "held_out.csv", target="outcome", d=0.2)
    decisions = run.predict("new.csv", spot_check=1.0)
    assert decisions["case id"].tolist() == new["case id"].tolist()
    assert decisions["best_guess"].tolist() == estimator.predict(new[features]).tolist()
    expected = run.evaluate(new)["selective_risk"]
    for labels in (new, new[["case id", "outcome"]]):
        assert run.evaluate(labels, decisions=decisions)["selective_risk"] == expected


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (LinearSVC(), ([[0]], [0]), "predict_proba. Received: LinearSVC"),
        (LogisticRegression(), None, "Give labeled data"),
        ("model.pkl", None, "is a pickle"),
        (np.eye(3), None, "no labels"),
        (np.eye(4), ["a", "b", "a", "b"], "`classes`"),
    ],
)
def test_other_objects_get_a_message(model, data, message):
    with pytest.raises(kr.RisanError, match=message):
        kr.calibrate(model, data)
