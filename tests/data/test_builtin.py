"""The real loaders, on small files in the publishers' formats. Nothing here reaches a network."""

import hashlib
import io
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_risan.data import builtin
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.utils.errors import RisanError

TABLE = b"a,y\r\n1,p\r\n2,q\r\n"


@pytest.fixture(autouse=True)
def disable_network(monkeypatch):
    def raise_offline(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr(urllib.request, "urlopen", raise_offline)


def mock_response(monkeypatch, content):
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO(content))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ionosphere", "Save it as here/ionosphere.data"),
        ("svhn", r"python -c .*tfds\.load\('svhn_cropped'\).* to here/svhn_cropped"),
        ("cbis-ddsm", "training10_"),
        ("catsdogs", "Did you mean 'cats-vs-dogs'"),
    ],
)
def test_offline_error_names_the_remedy(name, message):
    with pytest.raises(RisanError, match=message):
        load_dataset(name, ReadOptions(data_dir="here"))


def test_download_with_another_checksum_is_not_kept(monkeypatch):
    mock_response(monkeypatch, TABLE)
    with pytest.raises(RisanError, match="checksum"):
        load_dataset("ionosphere", ReadOptions(data_dir="here"))
    assert not Path("here/ionosphere.data").exists()


@pytest.mark.parametrize("hashed", [TABLE, b"a,y1,p2,q"], ids=["raw", "without white space"])
def test_download_may_match_either_checksum(monkeypatch, hashed):
    mock_response(monkeypatch, TABLE)
    loader = builtin.DownloadLoader("mock:/t.csv", ["0", hashlib.sha256(hashed).hexdigest()])
    assert loader(ReadOptions(data_dir="here")).read().shape == (2, 2)
    assert Path("here/t.csv").read_bytes() == TABLE


@pytest.mark.parametrize(
    ("name", "file", "row_count"),
    [("ionosphere", "ionosphere.data", 351), ("concrete", "Concrete_Data.xls", 1030)],
)
def test_real_file_passes_its_checksum(monkeypatch, real_data, name, file, row_count):
    mock_response(monkeypatch, (real_data / "tables" / file).read_bytes())
    assert len(load_dataset(name)) == row_count


def test_breast_cancer_needs_no_network():
    data = load_dataset("breast-cancer")
    assert (data.x.shape, data.classes) == ((569, 30), ["benign", "malignant"])


def test_svhn_through_its_real_builder(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 255, (32, 32, 3, 20), "uint8")
    scipy.io.savemat("part.mat", {"X": pixels, "y": np.arange(20)[:, None] % 10 + 1})
    mock_response(monkeypatch, b"")
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download",
        lambda _, urls: dict.fromkeys(urls, Path("part.mat")),
    )
    data = load_dataset("svhn", ReadOptions(data_dir="here"))
    assert (data.x.shape, data.classes) == ((40, 32, 32, 3), list("0123456789"))
    assert data.is_test.sum() == 20


def test_cbis_ddsm_is_balanced_and_tested_on_its_held_out_files():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 0, 1] * 3)

    def make_scans():
        noise = rng.integers(0, 50, (len(labels), 299, 299, 1))
        return (noise + 150 * labels[:, None, None, None]).astype("uint8")

    with tf.io.TFRecordWriter("training10_0.tfrecords") as writer:
        for image, label in zip(make_scans(), labels, strict=True):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(image.tobytes())
            example.features.feature["label_normal"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    for split, lesion_type in (("cv10", 2), ("test10", 3)):
        np.save(f"{split}_data.npy", make_scans())
        np.save(f"{split}_labels.npy", labels * lesion_type)
    data = load_dataset("cbis-ddsm", ReadOptions(data_dir="."))
    assert (data.x.shape, np.bincount(data.y).tolist()) == ((18, 64, 64, 1), [9, 9])
    is_positive = np.array(data.classes)[data.y] == "positive"
    assert ((data.x.mean(axis=(1, 2, 3)) > 100) == is_positive).all()
    assert (data.split_labels != "").sum() == 12


def test_sine_is_noisy_only_near_its_boundary():
    x, y = builtin.make_sine()
    height = x[:, 1] - x[:, 0] - 2 * np.sin(x[:, 0])
    is_correct, is_near = np.sign(height) == y, np.abs(height) <= 0.75
    assert is_correct[~is_near].all()
    assert is_correct[is_near].mean() == pytest.approx(0.5, abs=0.12)
