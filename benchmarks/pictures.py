"""Regenerate docs/pictures/report.png and docs/pictures/cat.png.

python benchmarks/pictures.py report
python benchmarks/pictures.py cat [RUN]

The first needs Chromium. The second needs scikit-image, for its CC0 photo, and a run of
benchmarks/faithfulness.py.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageFilter

import keras_risan as kr
from keras_risan.workflows.explain import write_explanations

ROOT = Path(__file__).parents[1]
PICTURES = ROOT / "docs" / "pictures"

sys.path.insert(0, str(ROOT / "tests"))
from support.browser import run_chromium  # noqa: E402


def capture_report(directory: Path) -> None:
    run = kr.train("breast-cancer", out=directory / "run")
    screenshot = f"--screenshot={PICTURES / 'report.png'}"
    run_chromium(run.directory / "report.html", screenshot, "--window-size=1060,950")


def draw_abstention(directory: Path, run_directory: str = "runs/faithfulness/resnet18") -> None:
    """Blur the photo by several radii, and explain the least confident abstention."""
    from skimage.data import chelsea

    run, photo = kr.load(run_directory), Image.fromarray(chelsea())
    for radius in range(16):
        photo.filter(ImageFilter.GaussianBlur(radius)).save(directory / f"radius-{radius:02d}.png")
    decisions = run.predict(directory)
    print(decisions.to_string())
    abstentions = decisions[decisions["reason"] == "low_confidence"]
    path = directory / abstentions.sort_values("confidence")["file"].iloc[0]
    print(f"Explaining {path.name}")
    figure = write_explanations(run, [path], directory / "maps")[0]
    shutil.copyfile(figure, PICTURES / "cat.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        commands = {"report": capture_report, "cat": draw_abstention}
        commands[sys.argv[1]](Path(temporary), *sys.argv[2:])
