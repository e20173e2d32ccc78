import pytest

from keras_risan.explanation.output_files import find_unused_stem


def test_stem_of_an_existing_file_or_dangling_link_is_numbered(tmp_path):
    (tmp_path / "a.csv").touch()
    (tmp_path / "a-2.png").symlink_to(tmp_path / "absent")
    assert find_unused_stem(tmp_path, "a") == "a-3"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("../a:b", "_a_b"), ("", "image"), ("a\udcff", "a_"), ("\u732b" * 200, "\u732b" * 53)],
    ids=["separator", "empty", "surrogate", "long"],
)
def test_stem_is_a_portable_file_name(name, expected, tmp_path):
    assert find_unused_stem(tmp_path, name) == expected
