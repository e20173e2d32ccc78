from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.synthetic import PATCH_CLASSES, make_patch_images, write_images

from keras_risan.data.image_files import list_images
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import iterate_input_batches, load_dataset, load_labeled_data
from keras_risan.data.splits import create_split
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.errors import RisanError

X, Y, _ = make_patch_images(40)
SCHEMA = InputSchema("image", (32, 32, 3), "uint8", resize=True, max_pixel_value=255.0)
STEMS = [f"{index:04d}" for index in range(40)]


def test_directory_with_splits_and_stray_and_broken_files():
    write_images(Path("p/Train"), X[:30], Y[:30])
    write_images(Path("p/test"), X[30:], Y[30:])
    Image.new("L", (90, 40)).save("p/Train/blue/big.JPG")
    for name in ("Thumbs.db", "._0001.png", "broken.png"):
        Path("p/Train/blue", name).write_text("no image")
    data = load_dataset("p", ReadOptions(image_size=16))
    assert (data.x.shape, data.classes) == ((41, 16, 16, 3), PATCH_CLASSES)
    assert isinstance(data.x, np.memmap)
    assert data.notes == ["1 images cannot be read, or are too large: 'Train/blue/broken.png'."]
    test_names = data.row_names[create_split(data, 0).test].tolist()
    assert [name[:5] for name in test_names] == ["test/"] * 10
    assert load_labeled_data("p", data.schema, data.classes).row_names.tolist() == test_names


def test_separate_test_directory():
    write_images(Path("a"), X[:30], Y[:30])
    write_images(Path("b"), X[30:], Y[30:])
    options = ReadOptions(test="b")
    data = load_dataset("a", options)
    assert data.is_test.tolist() == [False] * 30 + [True] * 10
    reloaded = load_dataset("a", options, data.schema, data.classes)
    assert reloaded.compute_fingerprint() == data.compute_fingerprint()


def test_table_of_file_names_with_patients():
    write_images(Path("scans"), X, Y)
    names = [f"{stem}.png" for stem in STEMS]
    frame = pd.DataFrame({"file": names, "patient": np.arange(40) // 4, "y": Y})
    frame.to_csv("t.csv", index=False)
    data = load_dataset("t.csv", ReadOptions(group="patient"))
    np.testing.assert_array_equal(data.x, X)
    split = create_split(data, 0)
    assert not set(data.groups[split.test]) & set(data.groups[split.development])


def test_ids_without_a_suffix_name_images():
    write_images(Path("scans"), X, Y)
    pd.DataFrame({"image_id": STEMS, "weight": X[:, 0, 0, 0], "y": Y}).to_csv("t.csv", index=False)
    data = load_dataset("t.csv")
    (batch,) = iterate_input_batches("t.csv", data.schema)
    for x in (data.x, batch.x, load_labeled_data("t.csv", data.schema, data.classes).x):
        np.testing.assert_array_equal(x, X)
    assert (batch.ids, batch.frame["image_id"].tolist()) == (STEMS, STEMS)
    assert load_dataset("t.csv", ReadOptions(columns={"image_id": "id"})).schema.kind == "table"


def test_equal_ids_resolve_to_the_directory_named_like_the_table():
    for name, rows in (("train", slice(20)), ("test", slice(20, 40))):
        Path(f"{name}_images").mkdir()
        for stem, pixels in zip(STEMS, X[rows], strict=False):
            Image.fromarray(pixels).save(f"{name}_images/{stem}.png")
        pd.DataFrame({"id": STEMS[:20], "y": Y[rows]}).to_csv(f"{name}.csv", index=False)
    np.testing.assert_array_equal(load_dataset("train.csv", ReadOptions(test="test.csv")).x, X)


def test_table_of_absent_images_raises():
    with pytest.raises(RisanError, match=r"names images such as '0000\.png'"):
        load_dataset(pd.DataFrame({"file": [f"{stem}.png" for stem in STEMS], "y": Y}))


def test_inferred_classes_of_numeric_directories_are_in_keras_order():
    for label in range(12):
        Path(f"p/{label}").mkdir(parents=True)
        Image.fromarray(X[label]).save(f"p/{label}/a.png")
    data = load_labeled_data("p", SCHEMA, [])
    assert data.classes[:5] == ["0", "1", "10", "11", "2"]
    assert [data.classes[index] for index in data.y] == [name[:-6] for name in data.row_names]


def test_unreadable_file_keeps_its_row_as_nan(caplog):
    write_images(Path("new"), X[:2], Y[:2])
    Path("new/broken.png").write_text("no image")
    (batch,) = iterate_input_batches("new", replace(SCHEMA, dtype="float32", max_pixel_value=1.0))
    assert batch.ids == ["broken.png", "<b>red$/0000.png", "blue/0001.png"]
    assert np.isnan(batch.x[0]).all()
    np.testing.assert_allclose(batch.x[1:], X[:2] / 255, rtol=1e-6)
    assert "broken.png" in caplog.text


def test_batches_of_large_images_are_sized_by_bytes():
    write_images(Path("new"), X[:7], Y[:7])
    schema = replace(SCHEMA, shape=(1024, 1024, 3))
    for source in ("new", X[:7]):
        assert [len(batch.x) for batch in iterate_input_batches(source, schema)] == [5, 2]


def test_symbolic_link_cycle_lists_each_image_once():
    write_images(Path("p"), X[:4], Y[:4])
    Path("p/blue/up").symlink_to("..")
    assert len(list_images(Path("p"))) == 4


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("p/blue", {}, "no class directories"),
        ("p", {"image_size": 4}, "`image_size` must be from 8"),
        ("p", {"target": "y"}, "name a table's columns"),
    ],
)
def test_unusable_directory_raises_with_the_cause(source, options, message):
    write_images(Path("p"), X[:4], Y[:4])
    with pytest.raises(RisanError, match=message):
        load_dataset(source, ReadOptions(**options))


def test_run_on_vectors_rejects_image_files():
    write_images(Path("p"), X[:2], Y[:2])
    with pytest.raises(RisanError, match="cannot take image files"):
        list(iterate_input_batches("p", InputSchema("array", (3,))))
