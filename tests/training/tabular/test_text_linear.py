import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.messages import (
    FILLERS,
    UNICODE_TEXTS,
    make_chinese_messages,
    make_messages,
)

import keras_risan as kr
from keras_risan.explanation.words import compute_word_attributions, rank_words
from keras_risan.inputs.table.text import TextColumn
from keras_risan.training.fitting import fit_plan
from keras_risan.training.plan import TrainingPlan, load_training_data
from keras_risan.training.settings import Settings
from keras_risan.training.tabular import text_linear

SECRET = "my pin is 4821 and my name is Zebulon Quartermaine"


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    frame = make_messages(800)
    frame.loc[frame.index % 40 == 0, "topic"] = "billing"  # Label noise keeps the logits finite.
    frame.loc[5, "message"] = SECRET
    return kr.train(frame, target="topic", d=0.2, out=tmp_path_factory.mktemp("text") / "run")


@pytest.fixture(scope="module")
def saved_model(text_run):
    return tf.saved_model.load(str(text_run.serving_directory))


def predict_texts(run, texts):
    return run.predict(pd.DataFrame({"message": pd.Series(texts, dtype="str")}))


def fit_pipeline(frame, **options):
    """Train as `kr.train` does, without the report and the export."""
    settings = Settings.from_options({"target": "topic", **options})
    return fit_plan(
        TrainingPlan.create(load_training_data(frame, settings), settings, None)
    ).pipeline


def predict_frame(pipeline, frame):
    return pd.DataFrame(pipeline.predict(pipeline.schema.encode(frame)))


def make_noise_texts(row_count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(FILLERS, 8)) for _ in range(row_count)]


def test_new_messages_are_answered_correctly(text_run):
    frame = make_messages(1_000, seed=1)
    decisions = text_run.predict(frame)
    assert (decisions["best_guess"] == frame["topic"]).mean() > 0.98
    assert decisions["abstain"].mean() < 0.05


def test_messages_in_an_unknown_language_are_out_of_distribution(text_run):
    decisions = predict_texts(text_run, make_chinese_messages(50)["message"])
    assert (decisions["reason"] == "out_of_distribution").all()


def test_empty_message_is_not_answered(text_run):
    assert (
        predict_texts(text_run, [None, "", "refund please"])["abstain"].tolist()[:2] == [True] * 2
    )


def test_model_file_holds_no_training_message(text_run):
    with zipfile.ZipFile(text_run.directory / "model.keras") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    code_points = np.array(list(map(ord, "Zebulon")))
    for pattern in (b"Zebulon", b"zebulon", *(code_points.astype(t).tobytes() for t in "if")):
        assert pattern not in content


@settings(max_examples=25)
@given(texts=st.lists(UNICODE_TEXTS, min_size=1, max_size=4))
def test_saved_model_decides_as_predict_does(text_run, saved_model, texts):
    texts = [*texts, f"please {texts[0][:3]} help with my refund"]
    expected = predict_texts(text_run, texts)
    actual = saved_model.signatures["serving_default"](message=tf.constant(texts))
    assert actual["abstain"].numpy().tolist() == expected["abstain"].tolist()
    assert actual["reason"].numpy().astype(str).tolist() == expected["reason"].tolist()
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=1e-4)


def test_saved_model_and_predict_need_neither_tensorflow_text_nor_keras(text_run):
    program = (
        "import sys, pandas, keras_risan;"
        "keras_risan.load(sys.argv[1]).predict(pandas.DataFrame({'message': ['refund']}));"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, text_run.directory], check=True)
    assert b"TFText" not in (text_run.serving_directory / "saved_model.pb").read_bytes()


def test_conflicting_keywords_explain_an_abstention(text_run):
    frame = pd.DataFrame({"message": ["Please help with my invoice, the courier today", None]})
    x = text_run.schema.encode(frame)
    attributions, missing = compute_word_attributions(text_run.pipeline, x, 0)
    assert set(rank_words(attributions, 2)) == {"invoice", "courier"}
    assert missing == []


def test_script_without_spaces_is_learned_from_a_sample_of_rows(monkeypatch, caplog):
    monkeypatch.setattr(text_linear, "MAX_TRAINING_CHARACTERS", 4_000)
    with caplog.at_level("INFO", "keras_risan"):
        pipeline = fit_pipeline(make_chinese_messages(600))
    assert "random sample" in caplog.text
    frame = make_chinese_messages(200, seed=1)
    assert (predict_frame(pipeline, frame)["best_guess"] == frame["topic"]).mean() > 0.97


def test_text_combines_with_numbers_and_a_useless_text_column_is_dropped():
    def make_table(row_count, seed):
        frame = make_messages(row_count, seed)
        amount = np.random.default_rng(seed + 10).normal(size=row_count)
        topic = np.where(amount > 0.8, "escalation", frame["topic"])
        return frame.assign(
            amount=amount, notes=make_noise_texts(row_count, seed + 20), topic=topic
        )

    pipeline = fit_pipeline(make_table(600, 0))
    assert sum(isinstance(column, TextColumn) for column in pipeline.schema.features) == 2
    kinds = [member["kind"] for member in pipeline.to_json()["predictor"]["members"]]
    assert kinds.count("text_ngrams") == 1
    frame = make_table(400, 1)
    decisions = predict_frame(pipeline, frame)
    assert (decisions["best_guess"] == frame["topic"]).mean() > 0.93
    pd.testing.assert_frame_equal(
        predict_frame(pipeline, frame.assign(notes="完全不同")), decisions
    )


def test_text_is_a_feature_of_a_keras_network():
    pipeline = fit_pipeline(make_messages(300), method="softmax", epochs=6)
    frame = make_messages(200, seed=1)
    assert (predict_frame(pipeline, frame)["best_guess"] == frame["topic"]).mean() > 0.9


def test_requested_coverage_holds_although_the_training_rows_are_memorized():
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(400)])
    topics = rng.integers(0, 8, 2_200)
    indices = rng.integers(0, 400, (len(topics), 6))
    indices = np.where(
        rng.random(indices.shape) < 0.75, indices // 8 * 8 + topics[:, None], indices
    )
    frame = pd.DataFrame({"message": list(map(" ".join, words[indices])), "topic": topics})
    pipeline = fit_pipeline(frame[:1_000], coverage=0.7)
    coverage = 1 - predict_frame(pipeline, frame[1_000:])["abstain"].mean()
    assert coverage == pytest.approx(0.7, abs=0.06)
