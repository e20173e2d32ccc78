"""Heat map overlays, in the style of RISAN's Figs. 7 and 8."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from keras_risan.utils.escaping import escape_control_characters
from keras_risan.utils.types import Array

# Lengths are in pixels.
_MIN_PANEL_SIZE, _MAX_PANEL_SIZE = 220, 1200
_TITLE_HEIGHT, _CAPTION_HEIGHT, _PADDING = 26, 30, 8
_SCALE_WIDTH, _SCALE_MARGIN = 14, 64
_DPI = 100
_MAX_OPACITY = 0.65


class Panel(NamedTuple):
    """One row of a figure: an RGB image, its heat maps by title, and the decision."""

    image: Array
    maps: Mapping[str, Array]
    caption: str


def convert_to_rgb(image: Array) -> Array:
    """Return a model input of any scale and channel count as uint8 RGB."""
    if image.dtype != np.uint8:
        image = np.nan_to_num(image, posinf=0, neginf=0)
        image = (255 * (image - image.min()) / (np.ptp(image) or 1)).astype("uint8")
    return np.repeat(image[..., :1], 3, axis=2) if image.shape[2] < 3 else image[..., :3]


def resize_map(heat_map: Array, image: Array) -> Array:
    return np.asarray(cv2.resize(heat_map, image.shape[1::-1]))


def blend_overlay(image: Array, heat_map: Array) -> Array:
    """Return `image` in grayscale under `heat_map`, whose opacity is proportional to its value."""
    values = resize_map(heat_map, image)
    colors = matplotlib.colormaps["inferno"](0.3 + 0.65 * values, bytes=True)[..., :3]
    opacity = _MAX_OPACITY * np.minimum(1.5 * values, 1)[..., None]
    gray = image.mean(axis=2, keepdims=True, dtype="float32")
    return np.asarray(gray * (1 - opacity) + colors * opacity, "uint8")


def make_color_scale() -> Array:
    """Return the overlay of the values 0 to 1 on mid-gray, with shape (1, 128, 3)."""
    values = np.linspace(0, 1, 128, dtype="float32")[None]
    return blend_overlay(np.full((*values.shape, 3), 128, "uint8"), values)


def _fit_to_panel(image: Array) -> Array:
    longest_side = max(image.shape[:2])
    zoom = np.clip(longest_side, _MIN_PANEL_SIZE, _MAX_PANEL_SIZE) / longest_side
    height, width = (max(1, round(side * zoom)) for side in image.shape[:2])
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_NEAREST_EXACT
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation))


def draw_panels(panels: Sequence[Panel]) -> Figure:
    """Draw a row per panel: the image, an overlay per heat map, and the color scale."""
    images = [_fit_to_panel(panel.image) for panel in panels]
    cell_width = max(_MIN_PANEL_SIZE, *(image.shape[1] for image in images)) + _PADDING
    scale_left = cell_width * (1 + max(len(panel.maps) for panel in panels)) + _PADDING
    width = scale_left + _SCALE_WIDTH + _SCALE_MARGIN
    height = sum(len(image) + _TITLE_HEIGHT + _CAPTION_HEIGHT for image in images) + 2 * _PADDING
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)
    top = height
    for panel, image in zip(panels, images, strict=True):
        caption = escape_control_characters(panel.caption)
        figure.text(_PADDING / width, (top - 21) / height, caption, weight="bold", parse_math=False)
        top -= len(image) + _TITLE_HEIGHT + _CAPTION_HEIGHT
        bottom, row_height = top / height, len(image) / height
        overlays = [(title, blend_overlay(image, values)) for title, values in panel.maps.items()]
        for index, (title, pixels) in enumerate([("image", image), *overlays]):
            left = (_PADDING + index * cell_width) / width
            ax = figure.add_axes((left, bottom, image.shape[1] / width, row_height))
            ax.imshow(pixels)
            ax.set_title(escape_control_characters(title)[:30], fontsize=10, parse_math=False)
            ax.set_axis_off()
        ax = figure.add_axes((scale_left / width, bottom, _SCALE_WIDTH / width, row_height))
        ax.imshow(
            make_color_scale().swapaxes(0, 1), origin="lower", aspect="auto", extent=(0, 1, 0, 1)
        )
        ax.set(xticks=[], yticks=[0, 0.5, 1], ylabel="Relative evidence")
        ax.yaxis.tick_right()
        ax.yaxis.set_label_position("right")
    return figure
