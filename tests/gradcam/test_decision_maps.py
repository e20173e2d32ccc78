import keras
import numpy as np
import pytest
from keras import layers
from support.patches import measure_patch_hits

import keras_risan as kr
from keras_risan.gradcam.decision_maps import compute_decision_maps, format_class_key
from keras_risan.selection.policy import Policy


def make_pixel_model(**options):
    """Return a RISAN model whose f and auxiliary logit are the sum of the pixels."""
    convolution = layers.Conv2D(2, 1, activation="relu", use_bias=False)
    model = kr.RISAN(keras.Sequential([convolution]), classes=["dark", "light"], **options)
    model.build((None, 8, 8, 1))
    convolution.set_weights([np.array([[[[1.0, -1]]]])])
    model.f_head.set_weights([np.array([[64.0], [-64]]), np.zeros(1)])
    model.auxiliary_head.set_weights([np.array([[-64.0, 64], [64, -64]]), np.zeros(2)])
    model.set_policy(Policy(thresholds=[2.0]))
    return model


def make_image(light, dark):
    x = np.zeros((1, 8, 8, 1), "float32")
    x[0, 1, 2], x[0, 5, 6] = light, -dark
    return x


def test_class_maps_read_the_auxiliary_head():
    model = make_pixel_model()
    model.f_head.set_weights([-weight for weight in model.f_head.get_weights()])
    assert np.argwhere(kr.explain(model, make_image(2, 1))["light"][0]).tolist() == [[1, 2]]


def test_class_maps_share_one_scale():
    maps = kr.explain(make_pixel_model(), make_image(4, 1))
    assert (maps["light"].max(), maps["dark"].max()) == pytest.approx((1, 0.25))


def test_abstention_map_shows_both_sides_of_a_conflict():
    heat_map = kr.explain(make_pixel_model(), make_image(3, 2.8))["abstain"][0]
    assert np.argwhere(heat_map > 0.9).tolist() == [[1, 2], [5, 6]]


def test_abstention_map_of_a_confident_answer_is_faint():
    assert 0 < kr.explain(make_pixel_model(), make_image(5, 2.8))["abstain"].max() < 0.05


def test_mirrored_view_is_mapped_back():
    x = make_image(3, 1)
    expected = kr.explain(make_pixel_model(), x)["light"]
    np.testing.assert_allclose(kr.explain(make_pixel_model(mirror=True), x)["light"], expected)


def test_separate_rejection_network_explains_rho():
    rejection = layers.Conv2D(1, 1, activation="relu", use_bias=False)
    model = make_pixel_model(rejection_backbone=keras.Sequential([rejection]))
    rejection.set_weights([-np.ones((1, 1, 1, 1))])
    model.rho_head.set_weights([np.ones((1, 1)), np.zeros(1)])
    maps = kr.explain(model, make_image(1, 1))
    assert np.argwhere(maps["abstain"][0]).tolist() == [[5, 6]]
    assert np.argwhere(maps["light"][0]).tolist() == [[1, 2]]
    assert list(compute_decision_maps(model.pipeline, make_image(1, 1), class_indices=())) == [
        "abstain"
    ]


def test_invalid_image_has_blank_maps():
    maps = kr.explain(make_pixel_model(), make_image(np.inf, 1))
    assert not any(values.any() for values in maps.values())


def test_class_named_abstain_does_not_collide():
    assert format_class_key("abstain") == "abstain (class)"


@pytest.mark.parametrize(("has_both_patches", "min_share"), [(False, 0.9), (True, 0.8)])
def test_guided_map_peaks_on_the_planted_patch(image_run, has_both_patches, min_share):
    assert np.mean(measure_patch_hits(image_run, "guided", has_both_patches, 60)) >= min_share


def test_negligible_conflict_is_not_amplified():
    model, x = make_pixel_model(), make_image(3, 0.03)
    model.set_policy(Policy(thresholds=[99.0]))
    assert kr.explain(model, x)["abstain"].max() == pytest.approx(0.01, rel=1e-3)


def test_evidence_that_a_bias_cancels_is_shown():
    model = make_pixel_model()
    model.f_head.set_weights([model.f_head.get_weights()[0], np.array([-2.95])])
    heat_map = kr.explain(model, make_image(3, 0))["abstain"][0]
    assert np.argwhere(heat_map > 0.9).tolist() == [[1, 2]]
