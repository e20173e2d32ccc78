import keras
import numpy as np
import pytest
from support.keras_models import ArrayBatches, X, Y, compute_ranking_gain, fit_model, to_tensor
from support.synthetic import make_backbone

from keras_risan.models.backbones import mlp
from keras_risan.models.sat import SelfAdaptiveTraining
from keras_risan.utils.errors import RisanError

PROBABILITIES = np.array(
    [0.2, 0.6, 0.2]
)  # So q is 0.25 for the first class and 0.75 for the second.


def build_model(backbone, epoch, **options):
    model = SelfAdaptiveTraining(backbone, **options)
    model.allocate_row_state(3)
    model.build((None, 2))
    model.set_progress(epoch, 300)
    return model


def compute_loss(model, y):
    logits = to_tensor(np.broadcast_to(np.log(PROBABILITIES), (*np.shape(y)[:-1], 3)))
    heads = {"logits": logits[..., :2], "abstain_logit": logits[..., 2]}
    return float(model.compute_loss(y=to_tensor(y, "int32"), y_pred=heads))


def test_target_and_loss_match_hand_values_over_two_visits():
    model = build_model(make_backbone(), epoch=60)
    for target in (0.975, 0.9525):
        expected = -target * np.log(0.6) - (1 - target) * np.log(0.2)
        assert compute_loss(model, [[1, 2]]) == pytest.approx(expected, rel=1e-5)
        np.testing.assert_allclose(model.targets.numpy(), [1, 1, target], rtol=1e-6)


def test_warmup_is_cross_entropy_and_keeps_the_targets():
    model = build_model(make_backbone(), epoch=59)
    assert compute_loss(model, [[1, 2]]) == pytest.approx(-np.log(0.75), rel=1e-5)
    np.testing.assert_array_equal(model.targets.numpy(), 1)


def test_each_member_has_its_own_targets():
    model = build_model(mlp((4,), members=2), epoch=60, members=2)
    compute_loss(model, [[[1, 2], [0, 0]]])
    np.testing.assert_allclose(
        model.targets.numpy().reshape(3, 2), [[1, 0.925], [1, 1], [0.975, 1]]
    )


def test_fit_lowers_the_targets_of_mislabeled_rows_and_ranks_errors():
    options = {"validation_split": 0.1, "class_weight": {0: 1.0, 1: 1.2}}
    model = fit_model(SelfAdaptiveTraining(make_backbone()), epochs=15, **options)
    targets, is_typical = model.targets.numpy()[:2700], ((X[:, 0] > 0) == Y)[:2700]
    assert targets[~is_typical].mean() < targets[is_typical].mean() - 0.2
    assert compute_ranking_gain(model) < 0.7


def test_further_training_on_another_row_count_can_be_saved():
    model = fit_model(SelfAdaptiveTraining(make_backbone()), X[:50], Y[:50], epochs=1)
    model.fit(X[:80], Y[:80], verbose=0)
    model.save("model.keras")
    restored = keras.saving.load_model("model.keras")
    assert restored.targets.shape == (80,)
    np.testing.assert_array_equal(restored.targets.numpy(), model.targets.numpy())
    assert model.targets.numpy().max() < 1


def test_batches_without_row_indices_still_rank_errors():
    model = fit_model(
        SelfAdaptiveTraining(make_backbone()), ArrayBatches(X, Y, 128), None, 10, None
    )
    assert compute_ranking_gain(model) < 0.7


def test_invalid_momentum_is_named():
    with pytest.raises(RisanError, match="`momentum`"):
        SelfAdaptiveTraining(make_backbone(), momentum=1.0)
