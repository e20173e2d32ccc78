"""Near-duplicate images: the same picture recompressed, resized or slightly retouched.

Locality-sensitive hashing of perceptual hashes proposes pairs in O(n log n) time. Thumbnails then
confirm each pair, since simple images, such as digits, often share a perceptual hash.
"""

import numpy as np

from keras_risan.utils.types import Array

_THUMBNAIL_SIZE = 16
_TABLE_COUNT = 24
_KEY_BITS = 32
_WINDOW = 3  # Each image is compared with this many successors in each sorted table.
_MAX_HAMMING_DISTANCE = 14
_MAX_DISTANCE = 0.5
_MIN_ISOLATION = 2.0
_CHROMA_WEIGHT = 0.3  # JPEG stores color at a lower resolution than luminance.
_PEAK_WEIGHT = 0.3
_BRIGHTNESS_WEIGHT = 0.3
_PAIRS_PER_BATCH = 4_096


def _compute_signatures(images: Array) -> tuple[Array, Array]:
    """Return the 64 perceptual hash bits and the uint8 thumbnail of each image."""
    import imagehash
    from PIL import Image

    low, high = (0, 255) if images.dtype == np.uint8 else (images.min(), images.max())
    size = min(_THUMBNAIL_SIZE, *images.shape[1:3])
    channel_count = 3 if images.shape[3] >= 3 else 1
    bits = np.empty((len(images), 64), bool)
    thumbnails = np.empty((len(images), size * size, channel_count), "uint8")
    for index, pixels in enumerate(images):
        if pixels.dtype != np.uint8:
            pixels = ((pixels - low) * (255 / (high - low or 1))).round().astype("uint8")
        image = Image.fromarray(pixels[..., :3] if channel_count == 3 else pixels[..., 0])
        bits[index] = imagehash.phash(image).hash.ravel()
        thumbnail = image.resize((size, size), Image.Resampling.BILINEAR)
        thumbnails[index] = np.asarray(thumbnail).reshape(size * size, -1)
    return bits, thumbnails


def _pack_bits(bits: Array) -> Array:
    return np.ascontiguousarray(np.packbits(bits, axis=1)).view(f">u{bits.shape[1] // 8}")[:, 0]


def _propose_pairs(bits: Array) -> tuple[Array, Array]:
    """Return pairs that are adjacent when sorted by random subsets of the hash bits."""
    rng, hashes, pair_codes = np.random.default_rng(0), _pack_bits(bits), []
    for _ in range(_TABLE_COUNT):
        order = np.argsort(_pack_bits(bits[:, rng.permutation(64)[:_KEY_BITS]]), kind="stable")
        for step in range(1, _WINDOW + 1):
            first, second = np.sort([order[:-step], order[step:]], axis=0)
            is_close = np.bitwise_count(hashes[first] ^ hashes[second]) <= _MAX_HAMMING_DISTANCE
            pair_codes.append(first[is_close] * len(bits) + second[is_close])
    return np.divmod(np.unique(np.concatenate(pair_codes)), len(bits))


def _attenuate_chroma(thumbnails: Array) -> Array:
    pixels = thumbnails.astype("float32")
    if pixels.shape[2] == 1:
        return pixels
    luminance = pixels @ np.array([[0.299], [0.587], [0.114]], "float32")
    return np.asarray(luminance + _CHROMA_WEIGHT * (pixels - luminance))


def _compute_distances(thumbnails: Array, first: Array, second: Array) -> Array:
    """Return the difference within each pair, relative to its contrast.

    The peak term separates images that differ in one small region only.
    """
    distances = np.empty(len(first))
    for start in range(0, len(first), _PAIRS_PER_BATCH):
        batch = slice(start, start + _PAIRS_PER_BATCH)
        a, b = (_attenuate_chroma(thumbnails[indices[batch]]) for indices in (first, second))
        contrast = np.sqrt(np.minimum(a.var(axis=1).mean(axis=1), b.var(axis=1).mean(axis=1)))
        difference = a - b
        shift = difference.mean(axis=(1, 2), keepdims=True)
        difference -= shift
        terms = (
            np.sqrt(np.square(difference).mean(axis=(1, 2))),
            _PEAK_WEIGHT * np.abs(difference.mean(axis=2)).max(axis=1),
            _BRIGHTNESS_WEIGHT * np.abs(shift.ravel()),
        )
        distances[batch] = np.max(terms, axis=0) / np.maximum(contrast, 1e-3)
    return distances


def label_components(size: int, first: Array, second: Array) -> Array:
    """Return the connected component of each of `size` nodes, given the edges."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    edges = sparse.coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return np.asarray(connected_components(edges, directed=False)[1])


def find_near_duplicates(images: Array, max_sizes: Array) -> Array:
    """Return, for each image, the index of the first image of its set of near duplicates.

    Args:
        images: Of shape (rows, height, width, channels).
        max_sizes: For each image, the size above which its set is not copies but a pattern that
            new data will repeat, and is dissolved.
    """
    bits, thumbnails = _compute_signatures(images)
    first, second = _propose_pairs(bits)
    distances, rows = _compute_distances(thumbnails, first, second), np.arange(len(images))
    nearest = np.full(len(images), np.inf)
    for indices in (first, second):
        np.minimum.at(nearest, indices, distances)
    max_distances = np.full(len(images), _MAX_DISTANCE)
    while True:
        is_edge = distances <= np.minimum(max_distances[first], max_distances[second])
        components = label_components(len(images), first[is_edge], second[is_edge])
        leaders = np.unique(components, return_index=True)[1][components]
        is_linked = np.bincount(components)[components] > 1
        # Copies are compact and far from all other images. Distinct simple images form a
        # continuum instead, and such a set is linked again at a tighter threshold.
        is_loose, members = np.zeros(len(images), bool), rows[leaders != rows]
        spread = _compute_distances(thumbnails, members, leaders[members])
        is_loose[members] = spread > 1.5 * max_distances[members]
        is_outgoing = components[first] != components[second]
        for indices in (first[is_outgoing], second[is_outgoing]):
            is_loose[indices[distances[is_outgoing] < _MIN_ISOLATION * nearest[indices]]] = True
        is_loose = np.isin(components, components[is_loose & is_linked])
        if not is_loose.any():
            return np.where(np.bincount(components)[components] > max_sizes[leaders], rows, leaders)
        max_distances[is_loose] = 0.7 * max_distances[is_loose] - 0.005
