"""Image augmentation: parameters sampled on the host, and applied to whole batches on the device."""

import numpy as np
from keras import ops

from keras_risan.training.recipe import Augmentation
from keras_risan.utils.types import Array, Tensor


def sample_parameters(
    augmentation: Augmentation, is_flipped: Array, size: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Return a row per image: flip sign, angle, shift, cutout corner, color, mixup weight."""
    count, sides = len(is_flipped), np.array(size)
    # Whole pixels, so that a shift alone does not blur.
    max_shift = np.round(augmentation.shift * sides).astype(int)
    parameters = [
        np.where(is_flipped & augmentation.flip, -1, 1),
        np.radians(rng.uniform(-augmentation.rotation, augmentation.rotation, count)),
        rng.integers(-max_shift, max_shift + 1, (count, 2)),
        rng.integers(0, sides - np.round(augmentation.cutout * sides).astype(int) + 1, (count, 2)),
        1 + augmentation.color * rng.uniform(-1, 1, (count, 3)),
        # Beta(a + 1, a) with the first image's label has the expected loss of mixed labels under
        # Beta(a, a), so no method's loss has to accept soft targets.
        rng.beta(augmentation.mixup + 1, augmentation.mixup, count)
        if augmentation.mixup
        else np.ones(count),
    ]
    return np.column_stack(parameters).astype("float32")


def _gather_pixels(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    _, height, width, channels = images.shape
    offsets = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None] * (height * width)
    indices = offsets + ops.cast(rows, "int32") * width + ops.cast(columns, "int32")
    return ops.take(ops.reshape(images, (-1, channels)), indices, axis=0)


def _interpolate(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Sample bilinearly, replicating the border as the papers' `fill_mode="nearest"` does."""
    _, height, width, _ = images.shape
    rows, columns = ops.clip(rows, 0, height - 1), ops.clip(columns, 0, width - 1)
    top, left = ops.minimum(ops.floor(rows), height - 2), ops.minimum(ops.floor(columns), width - 2)
    down, right = (rows - top)[..., None], (columns - left)[..., None]
    upper, lower = (
        _gather_pixels(images, row, left) * (1 - right)
        + _gather_pixels(images, row, left + 1) * right
        for row in (top, top + 1)
    )
    return upper * (1 - down) + lower * down


def _reflect(coordinates: Tensor, size: int) -> Tensor:
    return ops.abs(size - 1 - ops.abs(size - 1 - ops.abs(coordinates)))


def _warp(images: Tensor, parameters: Tensor, augmentation: Augmentation) -> Tensor:
    _, height, width, _ = images.shape
    sign, angle, shift_down, shift_right = (parameters[:, index, None, None] for index in range(4))
    center_row, center_column = (height - 1) / 2, (width - 1) / 2
    dy = ops.arange(height, dtype="float32")[None, :, None] - shift_down - center_row
    dx = (ops.arange(width, dtype="float32")[None, None, :] - shift_right - center_column) * sign
    if not augmentation.rotation:
        return _gather_pixels(
            images, _reflect(center_row + dy, height), _reflect(center_column + dx, width)
        )
    cos, sin = ops.cos(angle), ops.sin(angle)
    return _interpolate(
        images, center_row + dy * cos + dx * sin, center_column + dx * cos - dy * sin
    )


def _jitter_colors(images: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = (factors[:, index, None, None, None] for index in range(3))
    gray = ops.mean(images, axis=-1, keepdims=True)
    mean = ops.mean(gray, axis=(1, 2), keepdims=True)
    return brightness * (mean + contrast * (gray - mean + saturation * (images - gray)))


def _cut_out(images: Tensor, corners: Tensor, fraction: float, fill_value: Tensor) -> Tensor:
    _, height, width, _ = images.shape
    rows = ops.arange(height, dtype="float32")[None, :, None] - corners[:, 0, None, None]
    columns = ops.arange(width, dtype="float32")[None, None, :] - corners[:, 1, None, None]
    in_rows = (rows >= 0) & (rows < round(fraction * height))
    in_columns = (columns >= 0) & (columns < round(fraction * width))
    return ops.where((in_rows & in_columns)[..., None], fill_value, images)


def augment_images(images: Tensor, parameters: Tensor, augmentation: Augmentation) -> Tensor:
    """Return float32 `images`, transformed by the output of `sample_parameters`."""
    images = ops.cast(images, "float32")
    outputs = _warp(images, parameters, augmentation)
    if augmentation.color:
        outputs = _jitter_colors(outputs, parameters[:, 6:9])
    if augmentation.cutout:
        outputs = _cut_out(outputs, parameters[:, 4:6], augmentation.cutout, ops.mean(images))
    if augmentation.mixup:
        weight = parameters[:, 9, None, None, None]
        outputs = weight * outputs + (1 - weight) * ops.roll(outputs, 1, axis=0)
    return outputs
