import numpy as np

from keras_risan.explanation.heatmap_plots import Panel, blend_overlay, convert_to_rgb, draw_panels

GRAY = np.full((4, 6, 3), 128, "uint8")


def measure_tint(value):
    return np.abs(blend_overlay(GRAY, np.full((2, 2), value, "float32")) - 128.0).max()


def test_overlay_is_faint_for_small_values():
    assert measure_tint(0) == 0
    assert measure_tint(0.05) < 10
    assert measure_tint(1) > 60


def test_float_grayscale_is_stretched_to_rgb():
    actual = convert_to_rgb(np.array([[[0.0], [np.nan], [0.5]]], "float32"))
    assert actual.tolist() == [[[0] * 3, [0] * 3, [255] * 3]]


def test_each_row_has_a_color_scale():
    panel = Panel(GRAY, {"cat": np.ones((2, 2), "float32")}, "$x^$")
    scales = [ax for ax in draw_panels([panel, panel]).axes if ax.get_ylabel()]
    assert [ax.get_yticks().tolist() for ax in scales] == [[0, 0.5, 1]] * 2
