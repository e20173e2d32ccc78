import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data_tables import assert_same_rows, load_text
from support.synthetic import make_patient_table

from keras_risan.data.options import ReadOptions
from keras_risan.data.readers.layout import TableFile
from keras_risan.data.readers.registry import read_table
from keras_risan.data.sources import load_dataset
from keras_risan.utils.errors import RisanError

FRAME = make_patient_table(60)
CLEAN = FRAME.to_csv(index=False)
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def read_cells(content):
    Path("t.csv").write_bytes(content)
    return read_table(TableFile(Path("t.csv"), ["name"]))["name"].tolist()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excel_encodings_are_detected(encoding):
    data = load_text(CLEAN.encode(encoding))
    assert "Île" in set(data.frame["site"])
    assert_same_rows(data, load_text(CLEAN))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("word", ["Größe", "5 €", "20 m²", "°C", "é", "“ok”", "µ", "Ñuñoa", "£"])
@pytest.mark.parametrize("ascii_count", [0, 9_000])
def test_non_ascii_text_is_decoded_wherever_it_starts(encoding, word, ascii_count):
    words = ["plain"] * ascii_count + [word] * 3
    text = "name,n\n" + "".join(f"{name},1\n" for name in words)
    assert read_cells(text.encode(encoding)) == words


@given(st.text(st.characters(categories=["L", "N", "S"], min_codepoint=128), min_size=1))
def test_valid_utf8_is_never_read_as_another_encoding(word):
    assert read_cells(f"name,n\n{word},1\n{word},2\n".encode()) == [word, word]


def test_other_encoding_needs_the_option():
    content = (
        FRAME.assign(site="Москва", outcome=["болен", "здоров"] * 30).to_csv().encode("cp1251")
    )
    with pytest.raises(RisanError, match="`encoding="):
        load_text(content, encoding="utf-8")
    assert load_text(content, encoding="cp1251").classes == ["болен", "здоров"]


def test_unknown_encoding_is_rejected():
    with pytest.raises(RisanError, match="`encoding` must be"):
        ReadOptions(encoding="klingon")


def test_binary_file_is_rejected():
    with pytest.raises(RisanError, match="is not UTF-8"):
        load_text(CLEAN.replace("Î", "I").encode("utf-16-le"))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_file_is_read(suffix):
    data = load_text(COMPRESSORS[suffix](CLEAN.encode()), f"t.csv.{suffix}")
    assert_same_rows(data, load_text(CLEAN))


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zip"])
def test_damaged_archive_is_named(suffix):
    truncated = COMPRESSORS.get(suffix, gzip.compress)(CLEAN.encode())[:-200]
    for content in (truncated, CLEAN.encode()):
        with pytest.raises(RisanError, match=f"t.csv.{suffix} cannot be read"):
            load_text(content, f"t.csv.{suffix}")


def test_zip_must_hold_one_table():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("export/t.jsonl", FRAME.to_json(orient="records", lines=True))
        archive.writestr("__MACOSX/._t.jsonl", "metadata")
    assert len(load_dataset("t.zip")) == 60
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(RisanError, match=r"must hold one table.*other\.csv"):
        load_dataset("t.zip")
