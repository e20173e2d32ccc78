"""The papers' data sets, and some that need no network."""

import hashlib
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_risan.data.arrays import ArraySource
from keras_risan.data.images import get_cache_directory
from keras_risan.data.options import ReadOptions
from keras_risan.data.tables import TableSource
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import write_atomically
from keras_risan.utils.types import Array

_UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_CIFAR_URL = "https://www.cs.toronto.edu/~kriz/cifar.html"
_TIMEOUT_SECONDS = 15
_MAX_DOWNLOAD_BYTES = 2**26
_PHOTO_SHAPE = (64, 64, 3)
_DDSM_SIZE, _DDSM_ROWS_PER_CLASS = 299, 4_500


def get_data_directory(options: ReadOptions) -> Path:
    directory = options.data_dir or os.environ.get("RISAN_DATA_DIR")
    return Path(directory).expanduser() if directory else get_cache_directory()


@dataclass(frozen=True)
class DownloadLoader:
    """A table that its publisher serves as one file.

    Attributes:
        url: The file's address.
        checksums: Accepted SHA-256 digests, of the file or of the file without white space, which
            lets a copy with other line endings pass.
    """

    url: str
    checksums: Sequence[str]

    def __call__(self, options: ReadOptions) -> TableSource:
        path = get_data_directory(options) / urllib.parse.unquote(self.url.rpartition("/")[2])
        if not path.exists():
            content = self._download(path)
            with write_atomically(path) as partial:
                partial.write_bytes(content)
        return TableSource(path)

    def _download(self, path: Path) -> bytes:
        try:
            with urllib.request.urlopen(self.url, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read(_MAX_DOWNLOAD_BYTES)
        except OSError as error:
            raise RisanError(
                f"Cannot download {self.url} ({error}). Save it as {path}, or name its directory "
                "with `data_dir`."
            ) from error
        forms = (content, b"".join(content.split()))
        if not any(hashlib.sha256(form).hexdigest() in self.checksums for form in forms):
            raise RisanError(
                f"{self.url} does not have the expected checksum. If you trust the file, save it "
                f"as {path} yourself."
            )
        return content


@dataclass(frozen=True)
class TFDSLoader:
    """An image set of tensorflow-datasets, or those of its classes that are in `classes`."""

    name: str
    publisher_url: str
    classes: Sequence[str] = ()
    shape: Sequence[int] | None = None

    def __call__(self, options: ReadOptions) -> ArraySource:
        import tensorflow as tf
        import tensorflow_datasets as tfds

        from keras_risan.inputs.image import resize_image

        # Without a network, each request to Google's mirror is retried for minutes.
        tfds.core.utils.gcs_utils._is_gcs_disabled = True
        builder = tfds.builder(self.name, data_dir=options.data_dir and get_data_directory(options))
        if not builder.is_prepared():
            self._require_network(builder.data_dir)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        names = builder.info.features["label"].names
        selected = [names.index(name) for name in self.classes or names]
        decode = builder.info.features["image"].decode_example
        pixels, labels, split_labels = [], [], []
        for split in (name for name in ("train", "test") if name in builder.info.splits):
            rows = builder.as_dataset(
                split, as_supervised=True, decoders={"image": tfds.decode.SkipDecoding()}
            )
            rows = rows.filter(lambda _, label: tf.reduce_any(label == selected))
            rows = rows.map(lambda file, label: (decode(file), label), tf.data.AUTOTUNE)
            for batch, indices in rows.batch(1 if self.shape else 1024).as_numpy_iterator():
                pixels.append(resize_image(batch[0], self.shape)[None] if self.shape else batch)
                labels += [names[index] for index in indices]
                split_labels += ["test" if split == "test" else ""] * len(indices)
        x = np.concatenate(pixels)
        return ArraySource(x, labels, np.array(split_labels), resize=bool(self.shape))

    def _require_network(self, directory: str) -> None:
        try:
            urllib.request.urlopen(self.publisher_url, timeout=_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError:
            return  # The server responded, so the download can be tried.
        except OSError as error:
            command = f"import tensorflow_datasets as tfds; tfds.load('{self.name}')"
            raise RisanError(
                f"Cannot reach {self.publisher_url} ({error}). On a machine that can, run "
                f'python -c "{command}" and copy ~/tensorflow_datasets/{self.name} to '
                f"{Path(directory).parent}."
            ) from error


def _load_cbis_ddsm(options: ReadOptions) -> ArraySource:
    """Load Kaggle's "DDSM Mammography", with balanced classes at 64x64 as in the paper.

    Its training files hold each positive region three times, with no key that links the copies,
    so validation and test rows come from the two held-out files.
    """
    import tensorflow as tf

    from keras_risan.inputs.image import resize_image

    directory = get_data_directory(options)
    records = sorted(directory.rglob("training10_*.tfrecords"))
    held_out_files = [
        [next(directory.rglob(f"{split}_{kind}.npy"), None) for kind in ("data", "labels")]
        for split in ("cv10", "test10")
    ]
    if not records or any(None in pair for pair in held_out_files):
        raise RisanError(
            "cbis-ddsm needs a Kaggle account: download skooch/ddsm-mammography and unpack it "
            f"(training10_*.tfrecords, cv10_*.npy, test10_*.npy) under {directory}, or name its "
            "directory with `data_dir`."
        )

    def resize_scan(pixels: Array) -> Array:
        return resize_image(pixels.astype("uint8").reshape(_DDSM_SIZE, _DDSM_SIZE), (64, 64, 1))

    rows = []
    for record in tf.data.TFRecordDataset([str(path) for path in records]).as_numpy_iterator():
        fields = tf.train.Example.FromString(record).features.feature
        pixels = np.frombuffer(fields["image"].bytes_list.value[0], "uint8")
        rows.append((resize_scan(pixels), fields["label_normal"].int64_list.value[0] == 1, False))
    for data_file, label_file in held_out_files:
        pairs = zip(np.load(str(data_file), mmap_mode="r"), np.load(str(label_file)), strict=True)
        rows += [(resize_scan(pixels), label > 0, True) for pixels, label in pairs]
    x, is_positive, is_held_out = (np.array(part) for part in zip(*rows, strict=True))
    order, parts = np.random.default_rng(0).permutation(len(x)), []
    for side in (False, True):
        on_side = order[is_held_out[order] == side]
        by_class = [on_side[is_positive[on_side] == label] for label in (0, 1)]
        parts += [own[: min(_DDSM_ROWS_PER_CLASS, *map(len, by_class))] for own in by_class]
    indices = np.concatenate(parts)
    split_labels = np.where(is_held_out[indices], np.resize(["val", "test"], len(indices)), "")
    labels = np.where(is_positive[indices], "positive", "negative")
    return ArraySource(x[indices], labels, split_labels, resize=True)


def make_sine(row_count: int = 1_000, seed: int = 0) -> tuple[Array, Array]:
    """Return RISAN's Section 3.4 data: two sides of a wave, with random labels within 0.75 of it."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.5, 1.5, (4 * row_count + 100, 2))
    height = x[:, 1] - x[:, 0] - 2 * np.sin(x[:, 0])
    above, below = np.flatnonzero(height > 0), np.flatnonzero(height <= 0)
    half = row_count // 2
    indices = rng.permutation(np.append(above[:half], below[: row_count - half]))
    is_flipped = (np.abs(height[indices]) <= 0.75) & (rng.random(row_count) < 0.5)
    return x[indices].astype("float32"), np.where((height[indices] > 0) != is_flipped, 1, -1)


def _load_breast_cancer(_: ReadOptions) -> TableSource:
    from sklearn.datasets import load_breast_cancer

    source = load_breast_cancer(as_frame=True)
    frame = source.data.assign(diagnosis=source.target_names[source.target])
    return TableSource(frame, target="diagnosis")


def _load_digits(_: ReadOptions) -> ArraySource:
    from sklearn.datasets import load_digits

    source = load_digits()
    pixels = (source.images * 255 / 16).round().astype("uint8")
    return ArraySource(pixels, source.target, resize=True)


LOADERS: dict[str, Callable[[ReadOptions], ArraySource | TableSource]] = {
    "breast-cancer": _load_breast_cancer,
    "digits": _load_digits,
    "sine": lambda _: ArraySource(*make_sine()),
    "cifar": TFDSLoader("cifar10", _CIFAR_URL, ("automobile", "truck")),
    "cifar10": TFDSLoader("cifar10", _CIFAR_URL),
    "mnist": TFDSLoader("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist/", ("1", "7")),
    "cats-vs-dogs": TFDSLoader("cats_vs_dogs", "https://download.microsoft.com/", (), _PHOTO_SHAPE),
    "svhn": TFDSLoader("svhn_cropped", "http://ufldl.stanford.edu/housenumbers/"),
    "cbis-ddsm": _load_cbis_ddsm,
    "ionosphere": DownloadLoader(
        _UCI_URL + "ionosphere/ionosphere.data",
        ["7a760bbc1be2ba5061d21485aca6e2895a26ea1340fc26112953897c31f8b0ed"],
    ),
    "ilpd": DownloadLoader(
        _UCI_URL + "00225/Indian%20Liver%20Patient%20Dataset%20(ILPD).csv",
        ["d96bf9cccab227c5ac9f8e54c3227f7b72ee60558dfe525edc6d426f3bdf4d05"],
    ),
    "phishing": DownloadLoader(
        _UCI_URL + "00327/Training%20Dataset.arff",
        ["61eee14d9431edf3c2a44ab87a2ff1597771fe03fbde0c73fbed0edc174fc954"],
    ),
    "concrete": DownloadLoader(
        _UCI_URL + "concrete/compressive/Concrete_Data.xls",
        [
            "710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4",  # The publisher's.
            "f10d4c3d334c41ea5b040bc0980297ddff73e522280681a7c3cf4c984ddea0c9",  # A re-saved copy.
        ],
    ),
}
