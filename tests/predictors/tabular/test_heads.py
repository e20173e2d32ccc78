import numpy as np

from keras_risan.predictors.tabular.heads import compute_heads


def make_heads(class_count):
    heads = {"f_weights": [0.75, 0.25], "auxiliary_weights": [0.0, 1.0]}
    heads |= {"f_bias": np.zeros(class_count), "auxiliary_bias": np.zeros(class_count)}
    heads["rho_weights"] = [[1.0, 0.0, 0.0], [0.5, 1.0, 0.0], [-1.0, 0.0, 0.0]]
    return {name: np.array(values, "float32") for name, values in heads.items()}


def test_binary_heads_match_a_hand_computed_example():
    outputs = compute_heads(np, [np.array([[0.0, -4.0]]), np.array([[1.0, 1.0]])], make_heads(2))
    np.testing.assert_allclose(outputs["logits"], [[1.5, -1.5]])
    np.testing.assert_allclose(outputs["auxiliary"], [[0.0, 0.0]])
    np.testing.assert_allclose(outputs["f"], [-1.5])
    np.testing.assert_allclose(outputs["rho"], [[1.0, 0.5 + np.tanh(1.0), 0.0]])
    np.testing.assert_allclose(outputs["margin"], 1.5 - outputs["rho"])


def test_multiclass_f_is_half_the_lead_of_the_top_class():
    logits = np.array([[1.0, 6.0, 3.0]])
    np.testing.assert_allclose(compute_heads(np, [logits, logits], make_heads(3))["f"], [1.5])


def test_one_overconfident_member_has_bounded_influence():
    outputs = compute_heads(np, [np.array([[0.0, 8.0]]), np.array([[1e6, 0.0]])], make_heads(2))
    assert outputs["f"][0] > 0
