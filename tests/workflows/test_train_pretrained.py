import keras
import numpy as np
import pytest
from support.synthetic import make_patch_images

import keras_risan as kr


@pytest.mark.parametrize("fine_tune", [False, True], ids=["frozen", "fine-tuned"])
def test_keras_hub_preset_trains_reloads_and_is_explained(fine_tune):
    keras_hub = pytest.importorskip("keras_hub")
    keras.utils.set_random_seed(0)
    preset = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    preset.save_to_preset("preset")
    x, y, _ = make_patch_images(120)
    options = {"image_size": 32, "epochs": 8, "overrides": {"learning_rate": 0.02}}
    run = kr.load(kr.train((x, y), backbone="./preset", fine_tune=fine_tune, **options).directory)
    weights = (run.model.backbone if fine_tune else run.model.preprocessing).weights
    assert np.array_equal(weights[0], preset.weights[0]) != fine_tune
    assert run.metrics["test"]["accuracy"] > 0.9
    assert run.serving_directory.exists()
    assert kr.explain(run, x[:2])["abstain"].shape == (2, 32, 32)
