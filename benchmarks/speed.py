"""Time each feature through each interface, beside a peer in the same run. `make bench` runs it.

python benchmarks/speed.py [SECTION ...]
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from common import (
    build_plain_vgg16,
    make_random_images,
    measure_command,
    measure_median_seconds,
    measure_python,
    measure_training_throughput,
    print_machine,
)
from PIL import Image
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

import keras_risan as kr
from keras_risan.backend import hardware
from keras_risan.data.sources import load_dataset
from keras_risan.experiments.cross_validation import cross_validate_raw_rule, draw_folds
from keras_risan.experiments.figures.small_tables import COSTS
from keras_risan.experiments.fits import fit_and_test
from keras_risan.gradcam.maps import grad_cam
from keras_risan.training.optimizers import build_optimizer
from keras_risan.training.paper_recipes import PAPER_RECIPES

# What was timed, our seconds, the peer and its seconds, and a remark.
Row = tuple[str, float, str, float, str]
BOOSTING = "calibrated boosting"
PEER_IMPORTS = """
import pickle, sys, pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
frame = pd.read_csv(sys.argv[1])
"""
PEER_TRAIN = """
y = frame.pop("y")
model = CalibratedClassifierCV(HistGradientBoostingClassifier()).fit(frame, y)
pickle.dump(model, open(sys.argv[2], "wb"))
"""
PEER_PREDICT = """
p = pickle.load(open(sys.argv[2], "rb")).predict_proba(frame.drop(columns="y"))
pd.DataFrame({"guess": p.argmax(1), "abstain": p.max(1) < 0.9, "p": p.max(1)}).to_csv(sys.argv[3])
"""


def make_table(rows: int, columns: int = 20) -> pd.DataFrame:
    x, y = make_classification(rows, columns, n_informative=8, flip_y=0.05, random_state=0)
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(y=y)


@cache
def make_table_pair() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training rows and new rows of one distribution; `make_table`'s changes with `rows`."""
    table = make_table(1_010_000)
    return table[:10_000], table[10_000:]


def make_step_table(rows: int, columns: int = 20) -> pd.DataFrame:
    """Return a table whose label depends on thresholds, which favors the ensemble's trees."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).round(4)
    steps = np.sign(np.sin(3 * x[:, :4])) * np.where(x[:, 4:8] > -0.5, 1.5, 0.0)
    y = steps.sum(axis=1) > rng.logistic(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y.astype(int))


def load_signature(model: Any, directory: Path) -> Any:
    import tensorflow as tf

    model.save(directory)
    loaded = tf.saved_model.load(directory)
    return lambda **inputs: loaded.signatures["serving_default"](
        **{k: tf.constant(v) for k, v in inputs.items()}
    )


def build_paper_risan(precision: str) -> Any:
    recipe = PAPER_RECIPES["cifar"]
    with hardware.use_dtype_policy(precision):
        backbone = kr.backbones.vgg16(make_random_images(64)[0])
    model = kr.RISAN(backbone, **recipe.heads, **recipe.methods["RISAN"])
    model.build((None, 32, 32, 3))
    model.compile(build_optimizer(recipe, model, 1))
    return model


def time_vgg(directory: Path) -> Iterator[Row]:
    plain = build_plain_vgg16()
    peer_duration = 1000 / measure_training_throughput(plain)
    for precision in dict.fromkeys((hardware.select_precision(), "float32")):
        model = build_paper_risan(precision)
        duration = 1000 / measure_training_throughput(model)
        yield (
            f"Keras `fit`, VGG-16, 1,000 images, {precision}",
            duration,
            "plain float32 Keras",
            peer_duration,
            "",
        )
    serve, x = load_signature(model, directory / "vgg"), make_random_images(512)[0]
    for batch, repeats in ((x, 3), (x[:1], 20)):
        duration = measure_median_seconds(partial(serve, image=batch), repeats, warm_up=True)
        peer_duration = measure_median_seconds(
            partial(plain.predict, batch, verbose=0), repeats, warm_up=True
        )
        yield (
            f"SavedModel, VGG-16, {len(batch)} images",
            duration,
            "`model.predict`",
            peer_duration,
            "",
        )


def time_small_network(directory: Path) -> Iterator[Row]:
    import tensorflow as tf

    x, y = make_random_images(2048)
    model = kr.RISAN(kr.backbones.small_cnn(x))
    model.compile()
    model.fit(x[:256], y[:256], verbose=0)
    plain = keras.Sequential([model.backbone, keras.layers.Dense(2)])
    serve = load_signature(model, directory / "small")
    for batch, repeats in ((x, 3), (x[:1], 20)):
        peer_duration = measure_median_seconds(
            partial(plain.predict, batch, verbose=0), repeats, warm_up=True
        )
        for name, function in (
            ("SavedModel", partial(serve, image=batch)),
            ("Keras `predict`", partial(model.predict, batch)),
        ):
            duration = measure_median_seconds(function, repeats, warm_up=True)
            yield (
                f"{name}, small network, {len(batch):,} images",
                duration,
                "`model.predict`",
                peer_duration,
                "",
            )

    # The keras.io recipe, traced so that the loop is as fast as a loop can be.
    backbone = model.backbone
    layer_to_map = [layer for layer in backbone.layers if isinstance(layer, keras.layers.ReLU)][3]
    tapped = keras.Model(
        backbone.inputs[0], [layer_to_map.output, plain.layers[1](backbone.outputs[0])]
    )

    @tf.function
    def compute_map(image: Any) -> Any:
        with tf.GradientTape() as tape:
            grid, logits = tapped(image[None])
            score = logits[0, 1]
        heat = tf.nn.relu(grid @ tf.reduce_mean(tape.gradient(score, grid), (0, 1, 2))[:, None])
        return tf.image.resize(heat, (32, 32))

    duration = measure_median_seconds(
        lambda: grad_cam(plain, x, [lambda logits: logits[:, 1]], layer_to_map.name), warm_up=True
    )
    peer_duration = measure_median_seconds(
        lambda: [compute_map(image).numpy() for image in x.astype("float32")], warm_up=True
    )
    yield "Grad-CAM, 2,048 images", duration, "a traced loop", peer_duration, ""


def time_many_fits(directory: Path) -> Iterator[Row]:
    frame, recipe = make_table(351, 33), PAPER_RECIPES["ionosphere"]
    data = load_dataset(frame)
    duration = measure_median_seconds(
        lambda: cross_validate_raw_rule(data, draw_folds(data, 0), COSTS, recipe, 0)
    )

    def fit_network() -> None:
        backbone = kr.backbones.mlp(recipe.widths, None, recipe.dropout, True)
        model = kr.RISAN(backbone, band="constant", auxiliary=False, joint=True)
        model.compile("adagrad")
        model.fit(data.x[:316], data.y[:316], epochs=recipe.epochs, verbose=0)

    yield (
        "100 of Fig. 4's fits, 351 rows",
        duration,
        "a loop of `fit`",
        100 * measure_median_seconds(fit_network, 2),
        "2 of the loop's timed",
    )


def time_many_costs(directory: Path) -> Iterator[Row]:
    frame = make_table(2500)
    data, fixed = load_dataset(frame), {}
    alone = [fit_and_test(data, fixed | {"d": d}) for d in COSTS]
    together = fit_and_test(data, fixed | {"d": COSTS})["train_seconds"]
    costs = kr.train(data, d=COSTS, out=directory / "costs", **fixed).metrics["alternatives"][
        "costs"
    ]
    risks = (
        [row["cost_risk"] for row in costs if row["asked"] in COSTS],
        [fit["test"]["cost_risk"] for fit in alone],
    )
    one = float(np.median([fit["train_seconds"] for fit in alone]))
    yield (
        "Ten costs in one training",
        together,
        "one cost",
        one,
        "mean risk {:.4f}; {:.4f} in ten trainings".format(*map(np.mean, risks)),
    )


def time_estimator(directory: Path) -> Iterator[Row]:
    training, new = make_table_pair()
    big = new[:100_000].drop(columns="y")
    for rows in (1_000, 10_000):
        y = (x := training[:rows].copy()).pop("y")
        classifier, peer_classifier = (
            kr.RISANClassifier(),
            CalibratedClassifierCV(HistGradientBoostingClassifier()),
        )
        yield (
            f"scikit-learn `fit`, {rows:,} rows",
            measure_median_seconds(partial(classifier.fit, x, y)),
            BOOSTING,
            measure_median_seconds(partial(peer_classifier.fit, x, y)),
            "",
        )
    serve = load_signature(classifier.model_, directory / "table")
    for x, repeats in ((big, 3), (big[:1], 20)):
        peer = measure_median_seconds(
            partial(peer_classifier.predict_proba, x), repeats, warm_up=True
        )
        columns = {name: values.to_numpy() for name, values in x.items()}
        for name, function in (
            ("scikit-learn `predict_proba`", partial(classifier.predict_proba, x)),
            ("SavedModel", partial(serve, **columns)),
        ):
            yield (
                f"{name}, {len(x):,} rows",
                measure_median_seconds(function, repeats, warm_up=True),
                BOOSTING,
                peer,
                "",
            )


def time_training(table: pd.DataFrame, run: Path, suffix: str = "") -> Row:
    table.to_csv(path := run.with_suffix(".csv"), index=False)
    duration, memory = measure_command("train", "--dataset", path, "--out", run)
    peer = run.with_suffix(".pickle")
    peer_duration = measure_python("-c", PEER_IMPORTS + PEER_TRAIN, path, peer)[0]
    members = kr.load(run).metrics["predictor"]["members"]
    total = sum(member["weight"] for member in members)
    shares = ", ".join(f"{member['kind']} {member['weight'] / total:.0%}" for member in members)
    name = f"`risan train`, {len(table):,} rows{suffix}"
    return name, duration, BOOSTING, peer_duration, f"{memory:.2f} GB; {shares}"


def time_prediction(table: pd.DataFrame, run: Path, suffix: str = "") -> Row:
    table.to_csv(path := run.with_name("new.csv"), index=False)
    peer, out = run.with_suffix(".pickle"), run.with_name("out.csv")
    # Alternating the two commands exposes both to the same load on a shared machine.
    measurements = [
        (
            *measure_command("predict", run, path, "--out", out),
            *measure_python("-c", PEER_IMPORTS + PEER_PREDICT, path, peer, out),
        )
        for _ in range(3)
    ]
    duration, memory, peer_duration, peer_memory = np.median(measurements, axis=0)
    name = f"`risan predict`, {len(table):,} rows{suffix}"
    return name, duration, BOOSTING, peer_duration, f"{memory:.2f} GB; peer {peer_memory:.2f} GB"


def time_commands(directory: Path) -> Iterator[Row]:
    yield "`risan --help`", measure_command("--help")[0], "", np.nan, ""
    training, new = make_table_pair()
    for rows in (1_000, 10_000):
        yield time_training(training[:rows], run := directory / f"run{rows}")
    for rows in (100, 100_000, 1_000_000):
        yield time_prediction(new[:rows], run)
    yield time_training(make_step_table(10_000), run := directory / "steps", " of steps")
    yield time_prediction(make_step_table(1_000_000), run, " of steps")


def time_scores(directory: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for rows in (2_000, 200_000):
        scores = pd.DataFrame({"p_yes": rng.beta(0.3, 0.3, rows)})
        scores["label"] = np.where(rng.random(rows) < scores["p_yes"], "yes", "no")
        scores.to_csv(path := directory / "scores.csv", index=False)
        options = ["--positive", "yes", "--max-error", 0.05, "--out", directory / f"run{rows}"]
        duration, memory = measure_command("calibrate", path, *options)
        yield f"`risan calibrate`, {rows:,} scores", duration, "", np.nan, f"{memory:.2f} GB"


def time_text(directory: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(2_000)])
    labels = rng.integers(0, 10, 50_000)
    tokens = (rng.zipf(1.3, (len(labels), 12)) + 3 * labels[:, None]) % len(words)
    frame = pd.DataFrame({"message": map(" ".join, words[tokens]), "y": labels})
    training, new = frame[:5_000], frame[5_000:]
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))
    )
    peer = make_pipeline(features, CalibratedClassifierCV(LogisticRegression(C=10)))
    classifier, name = kr.RISANClassifier(), "calibrated TF-IDF"
    duration = measure_median_seconds(lambda: classifier.fit(training[["message"]], training["y"]))
    peer_duration = measure_median_seconds(lambda: peer.fit(training["message"], training["y"]))
    yield "scikit-learn `fit`, 5,000 messages", duration, name, peer_duration, ""
    duration = measure_median_seconds(lambda: classifier.predict_proba(new[["message"]]))
    peer_duration = measure_median_seconds(lambda: peer.predict_proba(new["message"]))
    yield "scikit-learn `predict_proba`, 45,000 messages", duration, name, peer_duration, ""


def time_image_files(directory: Path) -> Iterator[Row]:
    for count in (1_000, 10_000):
        root = directory / f"images{count}"
        for index, (image, label) in enumerate(zip(*make_random_images(count, 64), strict=True)):
            (root / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(root / str(label) / f"{index}.jpg")
        same = ["--epochs", 1, "--set", "widths=[32,64,64]", "--set", "batch_size=64"]
        duration, memory = measure_command(
            "train", "--dataset", root, *same, "--out", run := directory / f"imagerun{count}"
        )
        yield (
            f"`risan train`, {count:,} image files, one epoch",
            duration,
            "",
            np.nan,
            f"{memory:.2f} GB",
        )
        duration, memory = measure_command("predict", run, root, "--out", directory / "out.csv")
        yield f"`risan predict`, {count:,} image files", duration, "", np.nan, f"{memory:.2f} GB"


def time_large_images(directory: Path) -> Iterator[Row]:
    for name, count in (("training", 40), ("new", 600)):
        for index, (image, label) in enumerate(zip(*make_random_images(count), strict=True)):
            (directory / name / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / name / str(label) / f"{index}.png")
    options = ["--image-size", 1024, "--epochs", 1, "--out", run := directory / "run"]
    measure_command("train", "--dataset", directory / "training", *options)
    duration, memory = measure_command("predict", run, directory / "new")
    yield "`risan predict`, 600 images at 1,024 pixels", duration, "", np.nan, f"{memory:.2f} GB"


def main() -> None:
    sections = {
        f.__name__.removeprefix("time_"): f
        for f in (
            time_vgg,
            time_small_network,
            time_many_fits,
            time_many_costs,
            time_estimator,
            time_commands,
            time_scores,
            time_text,
            time_image_files,
            time_large_images,
        )
    }
    print_machine()
    print("| What | Seconds | Peer | Its seconds | Speed-up | Remark |\n|---|--:|---|--:|--:|---|")
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as directory:
            for what, duration, peer, peer_duration, remark in sections[name](Path(directory)):
                beside = (
                    f"{peer} | {peer_duration:.3g} | {peer_duration / duration:.2f}x"
                    if peer
                    else " | | "
                )
                print(f"| {what} | {duration:.3g} | {beside} | {remark} |", flush=True)


if __name__ == "__main__":
    main()
