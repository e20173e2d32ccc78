import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from support.messages import FILLERS, KEYWORDS, UNICODE_TEXTS, encode_texts, make_messages

import keras_risan as kr
from keras_risan.models.tabular.text_encoder import TEXT_PRESETS, SentenceEncoder
from keras_risan.training.tabular import stacking

keras_hub = pytest.importorskip("keras_hub")

VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##b", "é", "ss", "中"),
    *FILLERS,
    *(word for words in KEYWORDS.values() for word in words),
]


def write_preset(directory, architecture):
    keras.utils.set_random_seed(0)
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 48, "intermediate_dim": 16}
    backbone = getattr(keras_hub.models, f"{architecture}Backbone")(len(VOCABULARY), **sizes)
    backbone.save_to_preset(directory)
    tokenizer_class = getattr(keras_hub.models, f"{architecture}Tokenizer")
    tokenizer_class(VOCABULARY, lowercase=True).save_to_preset(directory)
    return str(directory)


@pytest.fixture(scope="module")
def encoder_run(tmp_path_factory):
    """A run whose only member is a small random encoder, which the n-grams would displace."""
    directory = tmp_path_factory.mktemp("encoder")
    preset = write_preset(directory / "preset", "Bert")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            stacking, "TRAINERS", [name for name in stacking.TRAINERS if "Sentence" in name]
        )
        kr.train(make_messages(400), target="topic", backbone=preset, out=directory / "run")
    (directory / "preset").rename(directory / "moved")  # The run must be self-contained.
    return kr.load(directory / "run")


@pytest.fixture(scope="module")
def saved_model(encoder_run):
    return tf.saved_model.load(str(encoder_run.serving_directory))


def test_reloaded_run_classifies_with_the_encoder(encoder_run):
    frame = make_messages(200, seed=1)
    assert (encoder_run.predict(frame)["best_guess"] == frame["topic"]).mean() > 0.85


@settings(max_examples=20)
@given(text=UNICODE_TEXTS)
def test_saved_model_decides_as_predict_does(encoder_run, saved_model, text):
    texts = [text, f"Please {text[:4]} help with my refund"]
    expected = encoder_run.predict(pd.DataFrame({"message": texts}))
    actual = saved_model.signatures["serving_default"](message=tf.constant(texts))
    assert actual["abstain"].numpy().tolist() == expected["abstain"].tolist()
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=1e-3)


def test_preset_without_an_embedder_ignores_padding(tmp_path):
    encoder = SentenceEncoder.from_preset(write_preset(tmp_path / "preset", "DistilBert"))
    tokens = encoder.preprocessor(["refund my invoice"])
    unpadded = {key: value[:, :5] for key, value in tokens.items()}
    actual = encoder.embed_slots(encode_texts(["refund my invoice", "help " * 20]))
    np.testing.assert_allclose(actual[:1], encoder.network(unpadded), atol=1e-5)


def test_unknown_preset_names_the_parameter():
    with pytest.raises(kr.RisanError, match=r"`backbone='minilmm'`.*Use minilm"):
        SentenceEncoder.from_preset("minilmm")


def test_minilm_places_paraphrases_together():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(TEXT_PRESETS["minilm"].removeprefix("hf://"), "config.json")
    except OSError:
        pytest.skip("The model hub is unreachable")
    texts = ["I want my money back", "Can I get a refund?", "I want my card activated"]
    embeddings = SentenceEncoder.from_preset("minilm").embed_slots(encode_texts(texts))
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2] + 0.1
