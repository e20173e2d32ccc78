"""Find image files: under a directory, or by the names in a table."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import pandas as pd

from keras_risan.data.readers.streams import is_visible
from keras_risan.utils.errors import RisanError, format_option

IMAGE_SUFFIXES = tuple(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .pgm .ppm".split())  # noqa: SIM905
_SAMPLE_ROWS = 20
_MIN_MATCHING_SHARE = 0.8
_IMAGE_ID_NAME = re.compile(r"(?i)id$|image|img|photo|pic|file|name|scan|path")
_MAX_PROBED_DIRECTORIES = 100
_MAX_PROBED_ENTRIES = 1_000


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(directory: Path) -> list[Path]:
    """Return the images under `directory` in a fixed order, skipping hidden files."""
    paths, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        is_cycle = any((str(other), real_path) in visited for other in Path(parent).parents)
        visited.add((parent, real_path))
        subdirectories[:] = [] if is_cycle else sorted(filter(is_visible, subdirectories))
        names = [] if is_cycle else sorted(filter(is_visible, names))
        paths += [Path(parent, name) for name in names if is_image_name(name)]
    return paths


def find_image_files(path: Path) -> tuple[list[Path], list[str]] | None:
    """Return the images that `path` stands for and their names, or None for another file."""
    if not path.is_dir():
        return ([path], [path.name]) if is_image_name(path.name) else None
    if not (paths := list_images(path)):
        raise RisanError(f"There are no images under {path}.")
    return paths, [file.relative_to(path).as_posix() for file in paths]


class ImageLocator:
    """Resolves the names in a table to files in the table's directory or below it."""

    def __init__(self, table_path: Path | None) -> None:
        self.directory = table_path.parent if table_path else Path()
        self.table_stem = table_path.name.partition(".")[0].lower() if table_path else ""

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in list_images(self.directory):
            index[path.name].append(path)
            index[path.stem].append(path)
        return dict(index)

    def locate(self, name: str) -> Path:
        """Return the file that `name` refers to, with or without its directory and suffix."""
        relative = Path(name.strip().replace("\\", "/"))
        path = self.directory / relative
        if os.path.isfile(path):
            return path
        matches = self._paths_by_name.get(relative.name, [])
        if len(matches) > 1:  # Prefer the named directory, or `train_images/` for `train.csv`.
            hint = relative.parent.name.lower() or self.table_stem
            matches = [match for match in matches if hint in match.parent.name.lower()]
        return matches[0] if len(matches) == 1 else path

    def _iterate_image_directories(self) -> Iterator[tuple[str, set[str]]]:
        """Yield nearby directories with their image suffixes. Every table pays for this search."""
        queue = [(str(self.directory), 0)]
        for directory, depth in islice(queue, _MAX_PROBED_DIRECTORIES):
            try:
                with os.scandir(directory) as scan:
                    entries = [e for e in islice(scan, _MAX_PROBED_ENTRIES) if is_visible(e.name)]
            except OSError:
                continue
            queue += sorted((e.path, depth + 1) for e in entries if depth < 2 and e.is_dir())
            if suffixes := {Path(e.name).suffix for e in entries if is_image_name(e.name)}:
                yield directory, suffixes

    @cached_property
    def _image_directories(self) -> list[tuple[str, set[str]]]:
        return list(self._iterate_image_directories())

    def _are_image_stems(self, names: Sequence[str]) -> bool:
        found_count = sum(
            any(
                os.path.isfile(os.path.join(directory, os.path.basename(name) + suffix))
                for directory, suffixes in self._image_directories
                for suffix in suffixes
            )
            for name in names
        )
        return found_count > _MIN_MATCHING_SHARE * len(names)

    def find_path_column(self, frame: pd.DataFrame) -> str | None:
        """Return the column that names image files, with or without their suffix."""
        id_columns = {}
        sample = frame.head(_SAMPLE_ROWS).to_numpy(object)
        for name, values in zip(frame.columns, sample.T, strict=True):
            names = [str(value).strip() for value in values]
            if sum(map(is_image_name, names)) > _MIN_MATCHING_SHARE * len(names):
                if not any(os.path.isfile(self.locate(text)) for text in names):
                    raise RisanError(
                        f"The column {name!r} names images such as {names[0]!r}, which are not "
                        f"under {self.directory.resolve()}. Move the table beside them, or pass "
                        f"{format_option('columns', {name: 'ignore'})}."
                    )
                return str(name)
            is_id = _IMAGE_ID_NAME.search(str(name)) or (
                name == frame.columns[0] and re.search(r"[^\W\d]", "".join(names))
            )
            if is_id and len(set(names)) > _MIN_MATCHING_SHARE * len(names):
                id_columns[str(name)] = names
        return next((name for name, ids in id_columns.items() if self._are_image_stems(ids)), None)
