from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from support.keras_models import X

from keras_risan.models.loading import load_model, require_reloadable
from keras_risan.utils.errors import RisanError

pytestmark = pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")


class UnregisteredLayer(layers.Layer):
    def call(self, x):
        return 2 * x


def build_classifier(*extra_layers):
    return keras.Sequential([keras.Input((2,)), *extra_layers, layers.Dense(2, "softmax")])


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_current_and_legacy_files_load(name):
    classifier = build_classifier()
    require_reloadable(classifier)
    classifier.save(name)
    np.testing.assert_array_equal(load_model(name)(X), classifier(X))


@pytest.mark.parametrize(
    ("name", "message"), [("model.keras", "Python lambda"), ("model.h5", "legacy HDF5")]
)
def test_lambda_in_a_file_is_named_and_never_run(name, message):
    sentinel = Path("sentinel")
    build_classifier(layers.Lambda(lambda x: open("sentinel", "w").close() or x)).save(name)
    sentinel.unlink()
    with pytest.raises(RisanError, match=message):
        load_model(name)
    assert not sentinel.exists()


@pytest.mark.parametrize(
    ("build_layer", "message"),
    [
        (lambda: layers.Lambda(lambda x: x / 255), "Python lambda"),
        (UnregisteredLayer, "Unregistered"),
    ],
)
def test_model_that_could_not_be_reloaded_is_refused_before_saving(build_layer, message):
    with pytest.raises(RisanError, match=message):
        require_reloadable(build_classifier(build_layer()))


def test_unregistered_class_is_named_with_the_remedy():
    build_classifier(UnregisteredLayer()).save("model.keras")
    with pytest.raises(RisanError, match=r"registers 'UnregisteredLayer'.*--import"):
        load_model("model.keras")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-100], lambda data: b"", lambda data: data.replace(b"\x89HDF", b"0000")],
    ids=["truncated", "empty", "overwritten weights"],
)
def test_damaged_file_is_named(damage):
    build_classifier().save(path := Path("model.keras"))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RisanError, match=r"^model\.keras is damaged"):
        load_model(path)


def test_missing_file_is_named():
    with pytest.raises(RisanError, match=r"absent\.keras does not exist"):
        load_model("absent.keras")
