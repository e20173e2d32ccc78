"""Writing a figure and an archive of heat maps for each image."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_risan.data.image_files import find_image_files
from keras_risan.data.sources import iterate_input_batches
from keras_risan.explanation.heatmap_plots import convert_to_rgb, draw_panels, resize_map
from keras_risan.explanation.images import build_panels
from keras_risan.explanation.output_files import find_unused_stem
from keras_risan.inputs.image import read_image, resize_image
from keras_risan.inputs.schema import InputSchema
from keras_risan.plots import save_figure
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import write_atomically
from keras_risan.utils.types import Array

_BATCH_SIZE = 32
_LUMA_WEIGHTS = [[0.299], [0.587], [0.114]]


class NamedImage(NamedTuple):
    """An encoded image, with the file that it came from, if any."""

    name: str
    x: Array
    path: Path | None = None

    def read_original(self) -> Array:
        return read_image(self.path) if self.path else convert_to_rgb(self.x)


def iterate_named_images(source: Path, schema: InputSchema) -> Iterator[NamedImage]:
    """Yield the readable images of a file, a directory, an array file or a table of file names."""
    files = find_image_files(source) if source.exists() else None
    rows = (x for batch in iterate_input_batches(source, schema) for x in batch.x)
    for index, x in enumerate(rows):
        if np.isfinite(x).all():
            path = files[0][index] if files else None
            yield NamedImage(path.stem if path else f"{source.stem}-{index + 1}", x, path)


def _encode_for_schema(image: NamedImage, source: InputSchema, target: InputSchema) -> Array:
    """Return `image`, which is encoded for `source`, as an input of `target`."""
    if (source.shape, source.max_pixel_value) == (target.shape, target.max_pixel_value):
        return image.x
    pixels = image.read_original()
    if target.shape[2] == 1:
        pixels = np.dot(pixels, _LUMA_WEIGHTS).round().astype("uint8")
    return resize_image(pixels, target.shape) * np.float32(target.max_pixel_value / 255)


def _save_maps(path: Path, maps: Mapping[str, Array], image: Array) -> None:
    # `numpy.savez` would take a class called "file" for its own argument.
    with (
        write_atomically(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, heat_map in maps.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, resize_map(heat_map, image))


def write_image_explanations(
    pipelines: Sequence[tuple[str, SelectivePipeline]],
    images: Iterable[NamedImage],
    directory: Path,
    layer: str | None,
    map: str,
) -> list[Path]:
    """Write `<name>.png` and `<name>.npz` for each image, and return the figures' paths.

    Args:
        pipelines: A caption prefix and a pipeline for each row of a figure. `images` are encoded
            for the first, and `layer` and the archive refer to it.
        images: The images to explain.
        directory: The output directory.
        layer: See `grad_cam`.
        map: See `grad_cam`.
    """
    paths, first_schema = [], pipelines[0][1].schema
    for batch in batched(images, _BATCH_SIZE):
        results = []
        for index, (_, pipeline) in enumerate(pipelines):
            assert first_schema is not None and pipeline.schema is not None
            x = np.stack(
                [_encode_for_schema(item, first_schema, pipeline.schema) for item in batch]
            )
            results.append(build_panels(pipeline, x, x, None if index else layer, map))
        for item, *rows in zip(batch, *results, strict=True):
            original = item.read_original()  # One at a time, since a photo can be large.
            panels = [
                panel._replace(image=original, caption=prefix + panel.caption)
                for (prefix, _), (panel, _) in zip(pipelines, rows, strict=True)
            ]
            stem = find_unused_stem(directory, item.name)
            _save_maps(directory / f"{stem}.npz", rows[0][1], original)
            paths.append(directory / f"{stem}.png")
            save_figure(draw_panels(panels), paths[-1])
    if not paths:
        raise RisanError("None of the images could be read.")
    return paths
