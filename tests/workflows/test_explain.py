import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.synthetic import PATCH_CLASSES, make_patch_images, make_patient_table

import keras_risan as kr
from keras_risan.workflows import explain

STORED_RUNS = Path(__file__).parents[1] / "stored_runs"
BORDERLINE_VALUES = {"age": 60, "dose (mg)": 10.0, "site": "North"}


def write_photo(name):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(make_patch_images(1)[0][0]).resize((90, 60)).save(name)


def test_equal_stems_never_overwrite_each_other(image_run, run_cli):
    write_photo("a/photo.png")
    write_photo("b/photo.jpg")
    assert run_cli("explain", image_run.directory, "a", "b/photo.jpg", "--out", "o").code == 0
    names = {path.name for path in Path("o").iterdir()}
    assert names == {"photo.npz", "photo.png", "photo-2.npz", "photo-2.png"}
    with np.load("o/photo.npz") as archive:
        shapes = {name: values.shape for name, values in archive.items()}
    assert shapes == dict.fromkeys([*PATCH_CLASSES, "abstain"], (60, 90))


def test_figure_does_not_replace_its_input(image_run):
    write_photo("a/photo.png")
    before = Path("a/photo.png").read_bytes()
    paths = explain.write_explanations(image_run, ["a/photo.png"], "a", map="guided")
    assert paths == [Path("a/photo-2.png")]
    assert Path("a/photo.png").read_bytes() == before


def test_output_inside_the_training_data_is_rejected(image_run):
    with pytest.raises(kr.RisanError, match="outside the training data"):
        explain.write_explanations(image_run, out=Path(image_run.config["dataset"]) / "maps")


def test_output_inside_the_serving_directory_is_rejected(image_run):
    with pytest.raises(kr.RisanError, match="file of the run"):
        explain.write_explanations(image_run, out=image_run.directory / "serving" / "2")


def test_unreadable_images_are_an_error(image_run):
    Path("broken.png").write_text("text")
    with pytest.raises(kr.RisanError, match="None of the images"):
        explain.write_explanations(image_run, ["broken.png"], "o")


def test_compared_run_adds_a_row(image_run):
    write_photo("a/photo.png")
    other = kr.load(shutil.copytree(STORED_RUNS / "v1-images", "other"))
    single, double = (
        explain.write_explanations(image_run, ["a"], "o", compare=run)[0] for run in (None, other)
    )
    with Image.open(single) as first, Image.open(double) as second:
        assert second.height > 1.8 * first.height


def test_bare_command_explains_the_latest_image_run(image_run, table_run, run_cli):
    shutil.copytree(image_run.directory, "runs/images")
    shutil.copytree(table_run.directory, "runs/table", copy_function=shutil.copy)
    result = run_cli("explain")
    assert "latest image run" in result.out + result.err
    assert list(Path("runs/images/explanations").glob("test-*.png"))


def test_default_run_is_trained_if_there_is_none(monkeypatch):
    monkeypatch.setattr("keras_risan.workflows.train.train", lambda dataset, epochs: dataset)
    assert explain.find_default_run() == "digits"


def test_csv_names_the_column_that_lowered_the_score(table_run, run_cli):
    frame = make_patient_table(3, 1).assign(**BORDERLINE_VALUES)
    frame.to_csv("new.csv", index=False)
    assert run_cli("explain", table_run.directory, "new.csv", "--out", "o").code == 0
    table = pd.read_csv("o/new-explained.csv", dtype={"case id": str})
    assert table["pushed_most"].str.startswith("age").all()
    assert table["case id"].tolist() == frame["case id"].tolist()


def test_attributions_keep_the_index_of_the_frame(table_run):
    frame = make_patient_table(3, 1).assign(**BORDERLINE_VALUES).set_axis([7, 5, 9])
    assert kr.explain(table_run, frame).idxmax(axis=1).to_dict() == dict.fromkeys([7, 5, 9], "age")


def test_row_has_no_attribution_against_itself(table_run):
    frame = make_patient_table(1, 1)
    np.testing.assert_allclose(kr.explain(table_run, frame, background=frame), 0, atol=1e-4)


def test_image_options_are_rejected_for_a_table(table_run, image_run):
    with pytest.raises(kr.RisanError, match="apply to image models"):
        kr.explain(table_run, make_patient_table(1), map="guided")
    with pytest.raises(kr.RisanError, match="two image runs"):
        explain.write_explanations(image_run, out="o", compare=table_run)


def test_unfitted_model_is_rejected():
    with pytest.raises(kr.RisanError, match="fitted model"):
        kr.explain(object(), np.zeros((1, 2)))


def test_image_report_shows_abstention_maps_with_a_color_scale(image_run):
    page = (image_run.directory / "report.html").read_text(encoding="utf-8")
    assert 'alt="Abstention map" src="data:image/png' in page
    assert 'alt="Color scale"' in page
