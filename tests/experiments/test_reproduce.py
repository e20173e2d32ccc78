import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.synthetic import make_patch_images

from keras_risan.experiments import config, cross_validation
from keras_risan.experiments.figures import selectivenet, sine, small_tables


@pytest.fixture(autouse=True)
def shrink_protocols(monkeypatch):
    monkeypatch.setattr(sine, "_ROW_COUNTS", [100])
    monkeypatch.setattr(small_tables, "REPETITION_COUNT", 1)
    monkeypatch.setattr(cross_validation, "FOLD_COUNT", 4)
    monkeypatch.setattr(selectivenet, "_CONCRETE_COVERAGES", (0.8,))
    monkeypatch.setattr(selectivenet, "_CONCRETE_SEED_COUNTS", {"fast": 1})
    monkeypatch.setattr(config, "_SMALL_NETWORK", {"widths": [4]})


@pytest.fixture
def reproduce(run_cli):
    def reproduce_figure(figure, recipe, *arguments):
        result = run_cli("reproduce", figure, "--recipe", recipe, "--epochs", 2, *arguments)
        assert result.code == 0, result.err
        assert Path(f"figures/{figure}-{recipe}.png").read_bytes().startswith(b"\x89PNG")
        return pd.read_csv(f"figures/{figure}-{recipe}.csv")

    return reproduce_figure


def test_fig3_bound_exceeds_the_test_loss(reproduce):
    table = reproduce("fig3", "paper")
    assert (table["bound"] > table["test_loss"]).all()


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_fig4_has_every_method_and_cost(reproduce, small_table, recipe):
    table = reproduce("fig4", recipe, "--datasets", small_table)
    assert table["method"].value_counts().to_dict() == {
        "risan-const": 10,
        "dh-svm": 10,
        "sdr-svm": 10,
    }
    rejected = table.loc[table["method"] == "dh-svm", "rejected"]
    assert rejected.iloc[0] > rejected.iloc[-1] == 0


@pytest.mark.parametrize(("figure", "noise_rates"), [("fig5", {0}), ("fig6", {0.2, 0.4})])
def test_fast_accuracy_curves_are_labeled_as_such(reproduce, small_table, figure, noise_rates):
    table = reproduce(figure, "fast", "--datasets", small_table, "--methods", "dac")
    assert (set(table["rule"]), set(table["flipped"])) == ({"raw", "threshold"}, noise_rates)
    assert (
        "not the paper's" in json.loads(Path(f"figures/{figure}-fast.json").read_text())["protocol"]
    )


def test_heat_map_figures_share_their_runs(reproduce):
    x, y, _ = make_patch_images(60)
    np.savez("images.npz", x=x, y=y)
    assert reproduce("fig7", "fast", "--datasets", "images.npz")["row"].tolist() == [
        "images: 0",
        "images: 1",
    ]
    assert reproduce("fig8", "fast", "--datasets", "images.npz")["row"].tolist() == [
        "RISAN",
        "Cross-entropy",
    ]
    assert len(list(Path("figures/fits").iterdir())) == 2


def test_selectivenet_curves_and_embedding(reproduce, small_table):
    table = reproduce("selectivenet-curves", "fast", "--datasets", small_table)
    assert table["method"].value_counts().tolist() == [7, 7, 7]
    table = reproduce("selectivenet-embedding", "fast", "--datasets", small_table)
    assert 0 < table["abstain"].mean() < 0.6


def test_selectivenet_concrete_reports_squared_error(reproduce):
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("data.npz", x=x, y=100 * x[:, 0])
    table = reproduce("selectivenet-concrete", "fast", "--datasets", "data.npz")
    assert table["method"].tolist() == ["selectivenet", "mc-dropout"]
    assert table["risk"].between(1, 100**2).all()
