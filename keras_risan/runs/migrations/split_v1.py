"""The split of a format-1 run, which was derived from the data and never stored."""

from dataclasses import replace

import numpy as np

from keras_risan.data.dataset import Dataset
from keras_risan.data.near_duplicates import label_components
from keras_risan.data.splits import Split, create_split


def restore_format_1_split(data: Dataset, seed: int, certification_share: float) -> Split:
    """Return the random split under format 1's rule, which linked all duplicate rows or none."""
    rows = np.arange(len(data))
    keys = [
        rows
        if data.groups is None
        else np.where(data.groups == "", rows.astype(str), "g" + data.groups)
    ]
    if len(np.unique(data.row_hashes)) >= max(len(data) / 10, min(50, len(data) / 2)):
        keys.append(data.row_hashes)
    links = []
    for key in keys:
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        links.append(first[inverse])
    groups = label_components(len(data), np.tile(rows, len(links)), np.concatenate(links))
    grouped = replace(data, groups=groups.astype(str), links_duplicates=False)
    return create_split(grouped, seed, True, certification_share)
