"""Store tiny runs and `.keras` files in the installed release's format, with their predictions.

Run it once per format version: `python tests/support/write_stored_runs.py VERSION`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from synthetic import make_patch_images, make_patient_table

import keras_risan as kr
from keras_risan.models.layers.convolutional import (
    Conv3x3,
    FusedBatchNormalization,
    PackedMaskDropout,
)

STORED = Path(__file__).resolve().parents[1] / "stored_runs"
TINY_ENSEMBLE = {"widths": [4], "members": 2, "bins": 2}
TINY = TINY_ENSEMBLE | {"stacking": False}
DERIVED = shutil.ignore_patterns("serving", "report.html", ".lock")
FIELDS = ("prediction", "abstain", "best_guess", "confidence")


def store_run(name, run, inputs):
    directory = shutil.copytree(os.fspath(run), STORED / name, ignore=DERIVED)
    if isinstance(inputs, pd.DataFrame):
        inputs.to_csv(path := directory / "inputs.csv", index=False)
    else:
        np.savez_compressed(path := directory / "inputs.npz", x=inputs)
    run.predict(path).to_csv(directory / "expected.csv", index=False)


def store_unfinished_run(name):
    """Interrupt the third of six epochs, and keep what the uninterrupted run predicts."""
    make_patient_table(200).drop(columns="note").to_csv("train.csv", index=False)
    options = {"coverage": 0.6, "epochs": 6, "overrides": TINY}
    expected = kr.train("train.csv", **options).predict(make_patient_table(20, seed=9))
    fit = keras.Model.fit

    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def fit_until_interrupted(model, *arguments, callbacks, **keywords):
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=interrupt), *callbacks]
        return fit(model, *arguments, callbacks=callbacks, **keywords)

    keras.Model.fit = fit_until_interrupted
    try:
        kr.train("train.csv", out=name, **options)
    except KeyboardInterrupt:
        directory = shutil.copytree(name, STORED / name, ignore=DERIVED)
    del keras.Model.fit
    config = directory / "config.json"
    config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.copy("train.csv", directory)
    make_patient_table(20, seed=9).to_csv(directory / "inputs.csv", index=False)
    expected.to_csv(directory / "expected.csv", index=False)


def build_tiny_vgg():
    stack = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 128, -1)]
    stack += [Conv3x3(4, activation="relu"), FusedBatchNormalization()]
    stack += [PackedMaskDropout(0.3), Conv3x3(4, activation="relu")]
    stack += [FusedBatchNormalization(), keras.layers.MaxPooling2D()]
    return keras.Sequential([*stack, keras.layers.Dropout(0.5), keras.layers.Flatten()])


def store_models(name):
    (directory := STORED / name).mkdir()
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 3)).astype("float32")
    images = rng.integers(0, 256, (200, 8, 8, 3), "uint8")
    y = np.where(vectors[:, 0] + 0.5 * rng.normal(size=200) > 0, "yes", "no")

    def build_body():
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh")])

    heads = {"hidden": (4,), "rejection_hidden": (4,), "head_dropout": 0.5}
    models = {
        "risan": kr.RISAN(build_body(), d=[0.1, 0.3]),
        "risan-vgg": kr.RISAN(build_tiny_vgg(), joint=True, gamma=1e-3, **heads),
        "risan-const": kr.RISAN(build_body(), band="constant", auxiliary=False, joint=True),
        "risan-separate": kr.RISAN(build_body(), rejection_backbone=build_body()),
        "selectivenet": kr.SelectiveNet(build_body(), shared_hidden=True, **heads),
        "dac": kr.DAC(build_body(), coverage=0.7),
        "sat": kr.SelfAdaptiveTraining(build_body()),
        "gambler": kr.DeepGamblers(build_body()),
        "softmax": kr.SoftmaxResponse(build_body(), score="entropy"),
        "mc-dropout": kr.MCDropout(build_body(), passes=10),
    }
    for key, model in models.items():
        x = images if "vgg" in key else vectors
        model.compile(keras.optimizers.AdamW(0.02))
        model.fit(x[:100], y[:100], epochs=3, verbose=0)
        model.calibrate(x[100:180], y[100:180], coverage=0.6).save(directory / f"{key}.keras")
        outputs = model.predict(x[180:]) | {"x": x[180:]}
        outputs["prediction"] = outputs["prediction"].astype(str)
        kept = {key: outputs[key] for key in (*FIELDS, "x", "margin", "probabilities")}
        np.savez_compressed(directory / f"{key}.npz", **kept)
    custom = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softplus")])
    metrics = [kr.Coverage(), kr.SelectiveRisk(), kr.CostRisk(0.3)]
    custom.compile("adam", kr.DoubleSigmoidLoss(d=0.3, gamma=2.0), metrics=metrics)
    custom.fit(vectors, y == "yes", verbose=0)
    custom.save(directory / "custom-loss.keras")
    logs = custom.evaluate(vectors, y == "yes", verbose=0, return_dict=True)
    np.savez_compressed(directory / "custom-loss.npz", x=vectors, y=y == "yes", **logs)


def make_messages(count):
    """Return a table on which the text, the tree and the network members each carry signal."""
    rng = np.random.default_rng(count)
    a, b, topic = (
        rng.normal(size=count).round(2),
        rng.normal(size=count).round(2),
        rng.integers(0, 2, count),
    )
    words = rng.choice(["my", "the", "late", "new", "order", "help"], (count, 4))
    messages = [
        f"{' '.join(row)} {('parcel', 'refund')[index]}"
        for row, index in zip(words, topic, strict=True)
    ]
    labels = np.where(topic, "billing", np.where((np.abs(a) < 0.3) | (b > 1), "urgent", "delivery"))
    return pd.DataFrame({"message": messages, "a": a, "b": b, "label": labels})


def store_guarded_run(name):
    """Store inputs with a missing value, a placeholder, other notations and a later timestamp."""
    rng = np.random.default_rng(0)
    income, share = rng.integers(5_000, 90_000, 300), rng.integers(1, 100, 300)
    table = pd.DataFrame(
        {
            "timestamp": np.sort(rng.integers(1_700_000_000, 1_710_000_000, 300)),
            "income": [f"${value}" for value in income],
            "share": [f"{value}%" for value in share],
            "label": np.where(income / 900 + share > 100, "high", "low"),
        }
    )
    inputs = table[:20].assign(timestamp=1_900_000_000)
    inputs.loc[:2, "income"], inputs.loc[3, "share"] = ["", "0", "€50000"], "0.85"
    store_run(name, kr.train(table, d=0.3, epochs=8, overrides=TINY_ENSEMBLE), inputs)


def store_all(prefix):
    keras.utils.set_random_seed(0)
    inputs, table = make_patient_table(20, seed=9), make_patient_table(600)
    options = {"epochs": 8, "overrides": TINY}
    store_run(
        f"{prefix}-gated-table",
        kr.train(table.drop(columns="note"), d=[0.3, 0.1], **options),
        inputs,
    )
    guarantee = kr.train(table, max_error=0.3, per="smoker", epochs=2, overrides=TINY_ENSEMBLE)
    store_run(f"{prefix}-guarantee", guarantee, inputs)
    store_run(
        f"{prefix}-text",
        kr.train(make_messages(300), epochs=2, overrides=TINY_ENSEMBLE),
        make_messages(20),
    )
    scores = pd.DataFrame({"p_sick": table["age"] / 100, "label": table["outcome"]})
    store_run(f"{prefix}-scores", kr.calibrate(scores, positive="sick", d=0.2), scores[:20])
    table = table.drop(columns="note")
    regression = kr.train(table, target="age", task="regression", coverage=0.6, **options)
    store_run(f"{prefix}-regression", regression, inputs)
    svm = kr.train(table[:80], method="dh-svm", d=0.3, overrides={"members": 2})
    store_run(f"{prefix}-svm", svm, inputs)
    x = np.random.default_rng(0).normal(size=(220, 3)).astype("float32")
    classifier = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "softmax")])
    y = (np.log(classifier(x)) * 3 + np.random.default_rng(1).gumbel(size=(220, 3))).argmax(1)
    store_run(f"{prefix}-wrapped", kr.calibrate(classifier, (x[:200], y[:200]), d=0.3), x[200:])
    if not (STORED / f"{prefix}-images").exists():
        images = kr.train(
            make_patch_images(40)[:2], coverage=0.6, epochs=3, overrides={"widths": [4]}
        )
        store_run(f"{prefix}-images", images, make_patch_images(20, seed=9)[0])
    store_guarded_run(f"{prefix}-guards")
    store_models(f"{prefix}-models")
    store_unfinished_run(f"{prefix}-unfinished")


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    store_all(f"v{sys.argv[1]}")
