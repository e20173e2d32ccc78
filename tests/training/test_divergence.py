import pytest

from keras_risan.training.divergence import has_diverged


@pytest.mark.parametrize(
    ("best", "latest", "row_count", "expected"),
    [(0.94, 0.66, 9000, True), (0.94, 0.85, 9000, False), (0.9, 0.55, 30, False)],
    ids=["collapse", "dip", "sampling noise"],
)
def test_divergence_is_a_significant_fall_toward_chance(best, latest, row_count, expected):
    assert has_diverged({"accuracy": latest}, [{"accuracy": best}], 0.5, row_count) == expected


def test_nan_is_divergence():
    assert has_diverged({"loss": float("nan")}, [], 0.5, 100)


@pytest.mark.parametrize(("loss", "expected"), [(2.0, False), (50.0, True)])
def test_regression_diverges_when_the_loss_explodes(loss, expected):
    assert has_diverged({"loss": loss}, [{"loss": 1.0}, {"loss": 0.1}], None, 100) == expected
