import base64
import errno
import http.server
import io
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.serving import ServedModel, assert_same_decisions
from support.synthetic import (
    make_backbone,
    make_logistic_data,
    make_patch_images,
    make_patient_table,
)
from tensorflow.core.protobuf import saved_model_pb2

import keras_risan as kr
from keras_risan.export.saved_model import export_saved_model, get_next_version_path
from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.utils.errors import RisanError

ROOT = Path(__file__).parents[2]
IMAGES = make_patch_images(24, seed=3)[0]
IMAGES[:12] = IMAGES[:12] // 2 + IMAGES[1:13] // 2  # Both patches at once, so that some are hard.
CATEGORIES = [
    "50 µg",
    "20 m²",
    "Nº 1",
    "\uff21\uff22\uff23",
    "ｶﾅ",
    "Acme™",
    "other…",
    "กำ",
    "Straße",
    "한글",
]
NUMBER_NAMES = ["class", "from", "yield", "self", "None", "unknown", "name", "年齢", "a b", "a-b"]


class FirstValuePredictor:
    """Without Keras layers. It predicts the first value, and abstains where that is negative."""

    score_metadata = ScoreMetadata(None)

    def compute_scores(self, x):
        return Scores(x[:, :1], x[:, :1])

    def get_export_function(self):
        return self.compute_scores, []


def make_unicode_table(row_count, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(len(CATEGORIES), size=row_count)
    frame = pd.DataFrame(rng.normal(size=(row_count, len(NUMBER_NAMES))), columns=NUMBER_NAMES)
    frame["größe 📦"] = np.array(CATEGORIES)[codes]
    frame["lambda"] = (np.datetime64("2024-01-01") + rng.integers(300, size=row_count)).astype(str)
    return frame.assign(y=np.where(codes % 2 + 0.3 * frame["class"] > 0.5, "oui", "非"))


def get_table_inputs(served, frame):
    names = json.loads((served.path / "assets.extra/names.json").read_bytes())["inputs"]
    return {name: frame[column].tolist() for column, name in names.items()}


def encode_png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def served_table(table_run):
    return ServedModel(table_run.directory / "serving/1")


@pytest.fixture(scope="module")
def served_images(image_run):
    return ServedModel(image_run.directory / "serving/1")


@pytest.fixture(scope="module")
def unicode_models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unicode") / "run"
    run = kr.train(make_unicode_table(400, 0), target="y", d=0.2, epochs=5, out=directory)
    return (
        run,
        keras.saving.load_model(directory / "model.keras"),
        ServedModel(directory / "serving/1"),
    )


@pytest.fixture(scope="module")
def vector_model(tmp_path_factory):
    x, y, _ = make_logistic_data(300)
    layers = [make_backbone(), keras.layers.Dense(2048), keras.layers.Dropout(0.5)]
    model = kr.RISAN(keras.Sequential(layers), d=0.3)
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(x, y, epochs=3, verbose=0)
    model.calibrate(x, y).save(path := tmp_path_factory.mktemp("vectors") / "1")
    return model, path


def test_a_table_is_served_from_raw_columns(table_run, served_table):
    frame = make_patient_table(200, seed=7).astype({"smoker": str, "age": float})
    frame.loc[:4, "site"] = [" NORTH ", "Atlantis", "", "I\u0302le", "south."]
    frame.loc[5:9, "seen"] = ["", "2020-02-29T18:30:00Z", "soon", "2021-02-30", "n/a"]
    frame.loc[10:12, "age"] = [np.nan, np.inf, 1e7]
    actual = served_table.predict(get_table_inputs(served_table, frame))
    assert_same_decisions(actual, table_run.predict(frame))
    assert set(actual["reason"][[7, 8, 11, 12]]) == {"invalid_input"}
    assert 0.05 < actual["abstain"].mean() < 0.6


def test_released_input_names_and_types_are_kept(served_table, served_images):
    types = {name: spec.dtype.name for name, spec in served_table.get_input_specs().items()}
    expected = dict.fromkeys(("age", "dose_mg"), "float64")
    assert types.items() >= (expected | dict.fromkeys(("site", "smoker", "seen"), "string")).items()
    assert served_images.get_input_specs()["image"].dtype == tf.uint8
    assert served_images.module.serve(IMAGES)["abstain"].shape == (len(IMAGES),)


def test_probabilities_and_top_classes_equal_those_of_predict(table_run, served_table):
    frame = make_patient_table(30, seed=8).astype({"smoker": str, "age": float})
    actual = served_table.predict(get_table_inputs(served_table, frame))
    expected = table_run.predict(frame, top_k=2, probabilities=True)
    assert actual["top_classes"][:, 1].tolist() == list(expected["top_2"])
    np.testing.assert_allclose(
        actual["top_probabilities"][:, 1], expected["top_2_probability"], atol=1e-4
    )
    np.testing.assert_allclose(
        actual["probabilities"][:, 0], expected["probability_sick"], atol=1e-4
    )


CATEGORY_CELLS = st.one_of(
    st.sampled_from([*CATEGORIES, "STRASSE", "abc", "カナ", "OTHER...", ""]),
    st.text(st.characters(codec="utf-8"), max_size=6),
)
DATE_CELLS = st.sampled_from(
    ["2024-02-29", "2024-02-30", "Mar 5, 2024", "2031-01-01 08:00", "", "x"]
)
NUMBER_CELLS = st.one_of(st.floats(-3, 3), st.sampled_from([np.nan, np.inf, 1e9]))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(CATEGORY_CELLS, DATE_CELLS, NUMBER_CELLS), min_size=1, max_size=20),
    st.randoms(),
)
def test_all_three_forms_agree_and_rows_are_independent(unicode_models, rows, random):
    run, model, served = unicode_models
    frame = make_unicode_table(len(rows), 1)
    frame[["größe 📦", "lambda", "class"]] = pd.DataFrame(rows)
    expected = pd.DataFrame(run.predict(frame))
    assert_same_decisions(model.predict(frame), expected)
    assert_same_decisions(served.predict(get_table_inputs(served, frame)), expected)

    kept = random.sample(range(len(rows)), random.randint(1, len(rows)))
    other = pd.concat([make_unicode_table(5, 2), frame.iloc[kept]], ignore_index=True)
    for outputs in (run.predict(other), served.predict(get_table_inputs(served, other))):
        actual = {name: np.asarray(outputs[name])[5:] for name in outputs}
        assert_same_decisions(actual, expected.iloc[kept])


def test_unicode_categories_are_recognized_by_the_saved_model(unicode_models):
    served, frame = unicode_models[2], make_unicode_table(200, 3)
    outputs = served.predict(get_table_inputs(served, frame))
    assert np.mean(outputs["best_guess"] == frame["y"]) > 0.8
    assert "unknown_category" not in outputs["reason"]


def test_the_documented_client_sends_missing_cells_as_strict_json(table_run, served_table):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            reply = served_table.predict_json(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

    page = (ROOT / "docs/serving.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], client := {})
    frame = make_patient_table(40, seed=9).astype({"seen": "datetime64[s]"})
    frame.loc[0, "dose (mg)"] = frame.loc[1, "site"] = frame.loc[2, "seen"] = None
    frame["age"] = frame["age"].mask(frame.index == 3)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        actual = client["request_decisions"](frame, served_table.path, url)
    assert_same_decisions(actual, table_run.predict(frame))
    assert "invalid_input" not in list(actual["reason"])
    assert actual["confidence"][0] > 0
    assert actual["reason"][3] == "out_of_distribution"


def test_a_regression_reply_is_strict_json_when_abstaining():
    export_saved_model(
        SelectivePipeline(InputSchema("array", (2,)), FirstValuePredictor()), Path("1")
    )
    served = ServedModel(Path("1"))
    request = {"signature_name": "serve_json", "instances": [["1.25", ""], ["-2", "0"], ["", "0"]]}
    rows = json.loads(served.predict_json(json.dumps(request)))["predictions"]
    assert [(row["prediction"], row["best_guess"], row["reason"]) for row in rows] == [
        ("1.25", 1.25, ""),
        ("", -2, "low_confidence"),
        ("", 0, "invalid_input"),
    ]
    np.testing.assert_array_equal(
        served.predict({"x": [[1, 0], [-2, 0]]})["prediction"], [1, np.nan]
    )


def test_each_sample_request_passes_the_guards(served_table, served_images, vector_model):
    for served in (served_table, served_images, ServedModel(vector_model[1])):
        assert served.predict_sample_request()["confidence"] > 0


def read_fields(message):
    """Return the (number, payload) pairs of a protocol buffer of length-delimited fields."""
    from google.protobuf import empty_pb2, unknown_fields

    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in fields]


def test_warmup_requests_run_on_their_signatures(served_table, served_images):
    for served in (served_table, served_images):
        path, signatures = served.path / "assets.extra/tf_serving_warmup_requests", []
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            model_spec, *entries = read_fields(dict(read_fields(dict(read_fields(record))[6]))[1])
            signatures.append(dict(read_fields(model_spec[1]))[3].decode())
            specs, inputs = served.get_input_specs(signatures[-1]), {}
            for entry in (dict(read_fields(payload)) for _, payload in entries):
                name = entry[1].decode()
                inputs[name] = tf.io.parse_tensor(entry[2], specs[name].dtype).numpy()
            assert served.predict(inputs, signatures[-1])["confidence"][0] > 0
        assert signatures == ["serving_default", "serve_json"]


def test_keras_file_saved_model_and_predict_agree_on_images_twice(image_run, served_images):
    model = keras.saving.load_model(image_run.directory / "model.keras")
    for signature in ("serving_default", "serve_json"):
        actual = served_images.predict({"image": IMAGES}, signature)
        assert_same_decisions(actual, model.predict(IMAGES))
        assert_same_decisions(actual, image_run.predict(IMAGES))


def test_an_undecodable_file_does_not_fail_its_batch(image_run, served_images):
    files = [b"not an image", *map(encode_png, IMAGES)]
    actual = served_images.predict({"image_bytes": files}, "serve_bytes")
    assert actual["reason"][0] == "invalid_input"
    assert_same_decisions({name: v[1:] for name, v in actual.items()}, image_run.predict(IMAGES))


def test_a_pixel_out_of_range_is_invalid(image_run, served_images):
    images = IMAGES[-3:].astype(float)
    images[0, 5, 5, 0], images[1, 5, 5, 0] = 300, -20
    actual = served_images.predict({"image": images}, "serve_json")
    assert (actual["reason"] == "invalid_input").tolist() == [True, True, False]
    assert_same_decisions(actual, image_run.predict(images))


def test_weights_are_stored_once(vector_model):
    model, path = vector_model
    sizes = [
        np.prod(shape) for _, shape in tf.train.list_variables(str(path / "variables/variables"))
    ]
    assert 0.5 * model.count_params() < sum(sizes) < 1.05 * model.count_params()


def test_the_cpp_loader_needs_none_of_this_package(vector_model):
    model, path = vector_model
    x = make_logistic_data(300)[0]
    x[0] = np.nan
    np.save("x.npy", x)
    proto = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
    signature = proto.meta_graphs[0].signature_def["serving_default"]
    names = signature.inputs["x"].name, signature.outputs["abstain"].name
    command = [sys.executable, ROOT / "tests/support/load_with_c_api.py", path, "x.npy", *names]
    abstain = json.loads(subprocess.check_output(command))
    assert abstain == model.predict(x)["abstain"].tolist()
    assert abstain[0]
    assert not all(abstain)


def test_an_existing_version_is_never_replaced(vector_model):
    model, path = vector_model
    with pytest.raises(RisanError, match="exists"):
        model.save(path)
    assert get_next_version_path(path.parent) == path.parent / "2"


def test_a_full_disk_leaves_no_partial_version(monkeypatch):
    def fail_to_save(module, path, *arguments):
        Path(path).mkdir()
        raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", fail_to_save)
    pipeline = SelectivePipeline(InputSchema("array", (2,)), FirstValuePredictor())
    with pytest.raises(OSError, match="No space") as raised:
        export_saved_model(pipeline, Path("serving/1"))
    assert raised.value.errno == errno.ENOSPC
    assert not list(Path("serving").iterdir())


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="no server on PATH")
def test_a_real_server_answers_over_rest(image_run):
    with (
        socket.create_server(("127.0.0.1", 0)) as rest,
        socket.create_server(("127.0.0.1", 0)) as grpc,
    ):
        rest_port, grpc_port = rest.getsockname()[1], grpc.getsockname()[1]
    flags = [f"--rest_api_port={rest_port}", f"--port={grpc_port}"]
    flags.append(f"--model_base_path={image_run.directory / 'serving'}")
    instance = {"b64": base64.b64encode(encode_png(IMAGES[20])).decode()}
    body = json.dumps({"signature_name": "serve_bytes", "instances": [instance]}).encode()
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            for _ in range(60):
                try:
                    url = f"http://127.0.0.1:{rest_port}/v1/models/default:predict"
                    reply = json.load(urllib.request.urlopen(url, body))
                    break
                except OSError:
                    time.sleep(0.5)
        finally:
            server.kill()
    assert reply["predictions"][0]["best_guess"] == image_run.predict(IMAGES)["best_guess"][20]


def test_a_structure_of_inputs_reaches_the_predictor_unchanged():
    class LengthPredictor(FirstValuePredictor):
        def compute_scores(self, x):
            lengths = tf.cast(tf.strings.length(x["text"]), tf.float32)
            return super().compute_scores(x["weight"] * lengths[:, None])

    signature = {
        "text": keras.InputSpec(shape=(None,), dtype="string", name="text"),
        "weight": keras.InputSpec(shape=(None, 1), dtype="float32", name="weight"),
    }
    export_saved_model(SelectivePipeline(None, LengthPredictor()), Path("1"), signature)
    outputs = ServedModel(Path("1")).predict({"text": ["abc"], "weight": [[2.0]]})
    assert outputs["prediction"].tolist() == [6]
