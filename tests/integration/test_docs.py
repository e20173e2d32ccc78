"""The manual's `python` and `sh` blocks run as printed. A `bash` block needs hours, data or a server."""

import re
import runpy
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
from support.synthetic import (
    make_logistic_data,
    make_patch_images,
    make_patient_table,
    write_images,
)

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def find_examples(page):
    return re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_example_files():
    make_patient_table(600).to_csv("cases.csv", index=False)
    make_patient_table(600, 1).to_csv("new.csv", index=False)
    write_images(Path("photos"), *make_patch_images(24)[:2])
    classifier = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    classifier.set_weights([np.array([[2.0], [0.0]]), np.zeros(1)])
    classifier.save("mine.keras")
    x, y, _ = make_logistic_data(200)
    np.savez("held_out.npz", x=x, y=y)


@pytest.mark.parametrize("page", [*filter(find_examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, run_cli):
    write_example_files()
    namespace = {"__name__": "example"}
    for language, code in find_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            result = run_cli(*arguments)
            assert program == "risan"
            assert result.code in ((0, 4) if arguments[0] == "evaluate" else (0,)), result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_reference_is_current():
    for name, text in runpy.run_path(str(ROOT / "docs/write_reference.py"))[
        "render_pages"
    ]().items():
        assert (ROOT / "docs/reference" / name).read_text("utf-8") == text, "Run `make docs`."
