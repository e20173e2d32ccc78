"""The pointing game on images with planted patches."""

import numpy as np
from support.synthetic import PATCH_SIZE, insert_patches, make_patch_images

import keras_risan as kr


def measure_patch_hits(model, map, has_both_patches, image_count):
    """Return whether each class map peaks on its class's patch, for the patches that are present."""
    x, y, corners = make_patch_images(image_count, seed=1)
    other_corners = (corners + 12) % 24
    x = insert_patches(x, 1 - y, other_corners) if has_both_patches else x
    class_maps = list(kr.explain(model, x, map=map).values())[:2]
    hits = []
    for label, maps in enumerate(class_maps):
        flat_peaks = maps.reshape(image_count, -1).argmax(axis=1)
        peaks = np.column_stack(np.unravel_index(flat_peaks, maps.shape[1:]))
        offsets = peaks - np.where(y[:, None] == label, corners, other_corners)
        is_inside = ((offsets >= 0) & (offsets < PATCH_SIZE)).all(axis=1) & maps.any(axis=(1, 2))
        hits += is_inside[has_both_patches | (y == label)].tolist()
    return hits
