"""The decoding and resizing of `inputs/image.py`, as a TensorFlow graph."""

import numpy as np
import tensorflow as tf

from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.limits import MAX_IMAGE_PIXELS
from keras_risan.utils.types import Tensor

_EXIF_BYTES = 4096
# The start of EXIF's orientation entry, big-endian and little-endian.
_ORIENTATION_TAGS = ((1, 18, 0, 3, 0, 0, 0, 1, 0), (18, 1, 3, 0, 1, 0, 0, 0))
_BMP_HEADER_BYTES = 54
_BGRA_MASKS = (0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 0, 0, 0, 0, 255)
_GRAY_PALETTE = np.repeat(np.arange(256), 3).reshape(256, 3)


def resize_images(images: Tensor, schema: InputSchema) -> Tensor:
    return tf.image.resize(tf.cast(images, tf.float32), schema.shape[:2], antialias=True)


def _read_bytes(encoded: Tensor, count: int) -> Tensor:
    return tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=count), tf.int32)


def _apply_exif_orientation(image: Tensor, encoded: Tensor) -> Tensor:
    """Apply the EXIF orientation, which TensorFlow's decoders ignore."""
    head = _read_bytes(encoded, _EXIF_BYTES)
    windows = tf.stack([head[start : start - 10] for start in range(10)], axis=1)
    values = [
        tf.boolean_mask(windows[:, len(tag)], tf.reduce_all(windows[:, : len(tag)] == tag, 1))
        for tag in _ORIENTATION_TAGS
    ]
    orientation = tf.concat([*values, [1]], axis=0)[0]

    def is_among(*codes: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, codes))

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    mirrored = tf.cond(is_among(2, 3, 6, 7), lambda: turned[:, ::-1], lambda: turned)
    return tf.cond(is_among(3, 4, 7, 8), lambda: mirrored[::-1], lambda: mirrored)


def _has_prefix(encoded: Tensor, prefix: bytes) -> Tensor:
    return tf.strings.substr(encoded, 0, len(prefix)) == prefix


def _split_once(encoded: Tensor, separator: bytes) -> Tensor:
    return tf.raw_ops.StringSplitV2(input=[encoded], sep=separator, maxsplit=1).values


def _has_transparency_chunk(png: Tensor) -> Tensor:
    return tf.size(_split_once(_split_once(png, b"IDAT")[0], b"tRNS")) > 1


def _is_decoded_faithfully(encoded: Tensor) -> Tensor:
    """Return False for the variants of a format that TensorFlow decodes unlike Pillow."""
    head = _read_bytes(encoded, _BMP_HEADER_BYTES + 1024)

    def check_png() -> Tensor:
        is_usual_depth = (head[24] == 1) | (head[24] == 8) | (head[25] == 3)
        return is_usual_depth | ~_has_transparency_chunk(encoded)

    def check_gif() -> Tensor:
        # The lowest bit of the first graphic control extension flags transparency.
        parts = _split_once(encoded, b"\x21\xf9\x04")
        return (tf.size(parts) == 1) | (_read_bytes(parts[-1], 1)[0] % 2 == 0)

    def check_bmp() -> Tensor:
        bit_count, compression, table = head[28], head[30], head[_BMP_HEADER_BYTES:]
        is_gray = (bit_count == 8) & tf.reduce_all(
            tf.reshape(table, (256, 4))[:, :3] == _GRAY_PALETTE
        )
        is_bgra = (bit_count == 32) & (compression == 3) & tf.reduce_all(table[:16] == _BGRA_MASKS)
        return is_bgra | ((compression == 0) & ((bit_count >= 24) | is_gray))

    checks = {b"\x89PNG": check_png, b"GIF": check_gif, b"BM": check_bmp}
    branches = [(_has_prefix(encoded, prefix), check) for prefix, check in checks.items()]
    return tf.case(branches, lambda: tf.constant(True))


def _decode_pixels(encoded: Tensor) -> Tensor:
    """Return uint8 pixels with 1 to 4 channels, of which an even count includes alpha."""

    def decode(channels: int = 0) -> Tensor:
        return tf.io.decode_image(encoded, channels, expand_animations=False)

    def decode_jpeg() -> Tensor:
        pixel_count = tf.reduce_prod(tf.io.extract_jpeg_shape(encoded, tf.int64)[:2])
        allowed = tf.where(pixel_count <= MAX_IMAGE_PIXELS, encoded, "")
        return tf.io.decode_jpeg(allowed, channels=3, dct_method="INTEGER_ACCURATE")

    is_opaque_bmp = _has_prefix(encoded, b"BM") & (_read_bytes(encoded, 31)[30] == 0)
    branches = [
        (tf.io.is_jpeg(encoded), decode_jpeg),
        (_has_prefix(encoded, b"\x89PNG") & _has_transparency_chunk(encoded), lambda: decode(4)),
        (is_opaque_bmp, lambda: decode()[..., :3]),
    ]
    return tf.case(branches, decode)


def _decode_image(encoded: Tensor, schema: InputSchema) -> Tensor:
    image = tf.cast(_decode_pixels(encoded), tf.float32)
    channel_count = tf.shape(image)[2]
    color = tf.gather(image, tf.where(channel_count < 3, [0, 0, 0], [0, 1, 2]), axis=2)
    alpha = tf.where(channel_count % 2 == 0, image[..., -1:] / 255, 1.0)
    color = tf.ensure_shape(color * alpha + 255 * (1 - alpha), (None, None, 3))
    image = tf.image.rgb_to_grayscale(color) if schema.shape[2] == 1 else color
    return tf.round(resize_images(_apply_exif_orientation(image, encoded), schema))


def decode_images(files: Tensor, schema: InputSchema) -> Tensor:
    """Return the pixels, from 0 to 255, of a vector of encoded files. An undecodable file is NaN."""
    # `ignore_errors` is the only way for a graph to survive a failing operation.
    decoded = (
        tf.data.Dataset.from_tensor_slices((tf.range(tf.size(files)), files))
        .filter(lambda _, encoded: _is_decoded_faithfully(encoded))
        .map(lambda index, encoded: (index, _decode_image(encoded, schema)))
        .ignore_errors()
    )
    blank = tf.fill(schema.shape, np.nan)
    # A final element, which is discarded, keeps the batch from being empty.
    decoded = decoded.concatenate(tf.data.Dataset.from_tensors((tf.size(files), blank)))
    indices, images = decoded.batch(tf.size(files, tf.int64) + 1).get_single_element()
    batch = tf.fill([tf.size(files), *schema.shape], np.nan)
    return tf.tensor_scatter_nd_update(batch, indices[:-1, None], images[:-1])
