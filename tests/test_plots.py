import numpy as np
import pytest

from keras_risan import plots


@pytest.fixture
def ax():
    return plots.create_figure()[1][0, 0]


def test_risk_coverage_marks_the_operating_point(ax):
    plots.risk_coverage([0, 1, 0, 1], [4, 3, 2, 1], [False, False, False, True], ax=ax)
    curve, marker = ax.lines
    assert curve.get_ydata()[-1] == pytest.approx(0.5)
    np.testing.assert_allclose(marker.get_xydata(), [[0.75, 1 / 3]])


def test_risk_coverage_names_squared_errors(ax):
    assert "squared" in plots.risk_coverage([0.5, 2.0], [2, 1], ax=ax).get_ylabel()


def test_calibration_bins_accuracy_by_confidence(ax):
    plots.calibration([1] * 25 + [1, 0, 0, 0, 0] * 5, [0.9] * 25 + [0.6] * 25, ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.6, 0.2], [0.9, 1]])


def test_confusion_labels_are_not_parsed_as_math(ax, tmp_path):
    plots.confusion([[3, 1, 2], [0, 5, 4]], ["$x^$", "\u732b"], ax=ax)
    plots.save_figure(ax.figure, tmp_path / "confusion.png")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$x^$", "\u732b", "abstain"]
    assert [text.get_text() for text in ax.texts] == list("312054")


def test_long_confusion_labels_keep_their_distinct_ends(ax):
    classes = ["card_payment_declined_by_bank", "card_payment_declined_by_shop"]
    plots.confusion([[3, 1, 2], [0, 5, 4]], classes, ax=ax)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["card_payment_\u2026ed_by_bank", "card_payment_\u2026ed_by_shop"]


def test_training_losses_are_relative_to_their_first_value(ax):
    history = [{"loss": 4}, {"loss": 2, "validation_loss": 10}, {"loss": 1, "validation_loss": 5}]
    training, validation = plots.training(history, ax=ax).lines
    np.testing.assert_allclose(training.get_ydata(), [1, 0.5, 0.25])
    np.testing.assert_allclose(validation.get_ydata(), [np.nan, 1, 0.5])
