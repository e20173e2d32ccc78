"""RISAN's Fig. 3: the rejection band and the generalization bound on the sine data."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from keras_risan import losses, metrics, plots, theory
from keras_risan.data.builtin import make_sine
from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.jobs import Job
from keras_risan.experiments.results import ExperimentResult
from keras_risan.models import backbones
from keras_risan.models.risan import RISAN
from keras_risan.training.fitting import use_random_seed
from keras_risan.training.paper_recipes import PAPER_RECIPES
from keras_risan.training.trainer import Trainer
from keras_risan.utils.types import Array, Json

_COST, _GRID = 0.25, np.linspace(-1.5, 1.5, 120)
_ROW_COUNTS, _BOUND_EPOCHS = range(100, 1_001, 100), 30
_NOISE_MARGIN = 0.75


def _compute_risks(model: RISAN, x: Array, signs: Array) -> tuple[float, float]:
    """Return the double sigmoid risk and the 0-d-1 risk."""
    outputs = model.predict(x)
    z = outputs["f"] * signs.astype("float32")
    surrogate = float(np.mean(losses.double_sigmoid(z, outputs["rho"], _COST)))
    return surrogate, metrics.cost_risk(z < 0, outputs["abstain"], _COST)


def fit_sine(row_count: int, epochs: int, is_paper: bool) -> Json:
    """Fit Fig. 1's network, and return its decision regions, its risks and Theorem 3's bound."""
    overrides = {"epochs": epochs} | ({} if is_paper else {"optimizer": "adam"})
    recipe = PAPER_RECIPES["sine"].with_overrides(overrides)
    x, y = make_sine(row_count)
    with use_random_seed(0):
        backbone = backbones.mlp(recipe.widths, None, recipe.dropout, recipe.batch_norm)
        arguments = {"joint": is_paper, "classes": 2, **recipe.methods["risan-const"]}
        model = RISAN(backbone, _COST, band="constant", auxiliary=False, **arguments)
        Trainer(x, (y > 0).astype("int32"), [np.arange(row_count)], (), recipe, 0).fit(model)
    train_loss = _compute_risks(model, x, y)[0]
    test_loss, test_risk = _compute_risks(model, *make_sine(5_000, seed=1))
    points = np.stack(np.meshgrid(_GRID, _GRID), axis=-1).reshape(-1, 2)
    grid = model.predict(points)
    is_noisy = np.abs(points[:, 1] - points[:, 0] - 2 * np.sin(points[:, 0])) <= _NOISE_MARGIN
    weights = theory.extract_relu_weights([*backbone.layers, *model.f_head.layers])
    return {
        "rows": row_count,
        "epochs": epochs,
        "train_loss": train_loss,
        "test_loss": test_loss,
        "test_cost_risk": test_risk,
        "noisy_strip_rejected": float(grid["abstain"][is_noisy].mean()),
        "clean_area_rejected": float(grid["abstain"][~is_noisy].mean()),
        "bound": theory.compute_generalization_bound(weights, x, train_loss, float(grid["rho"][0])),
        "regions": np.where(grid["abstain"], 0, np.sign(grid["f"])).astype(int).tolist(),
    }


def draw_fig3(config: ExperimentConfig) -> ExperimentResult:
    recipe = PAPER_RECIPES["sine"]
    cases = [*((count, _BOUND_EPOCHS) for count in _ROW_COUNTS), (_ROW_COUNTS[-1], recipe.epochs)]
    jobs = []
    for count, epochs in cases:
        arguments = {
            "row_count": count,
            "epochs": config.epochs or epochs,
            "is_paper": config.is_paper,
        }
        jobs.append(Job(f"sine, {count} rows", fit_sine, arguments, 4, repr(recipe)))
    table = pd.DataFrame(config.runner.run_jobs(jobs))
    regions = np.reshape(table.pop("regions").iloc[-1], (len(_GRID), -1))
    figure, ((left, right),) = plots.create_figure(2, size=(5, 4.2))
    colors = ListedColormap(["#c6dbef", "#303030", "#fdd0a2"])
    left.pcolormesh(_GRID, _GRID, regions, cmap=colors, vmin=-1, vmax=1)
    x, y = make_sine()
    left.scatter(*x.T, c=np.where(y > 0, "C1", "C0"), s=5)
    left.set(xlabel="$x_1$", ylabel="$x_2$", title=f"(a) d = {_COST}; the dark band is rejected")
    labels = {"bound": "Theorem 3's bound", "test_loss": "test", "train_loss": "training"}
    for column, label in labels.items():
        right.semilogy(table["rows"][:-1], table[column][:-1], ".-", label=label)
    right.set(
        xlabel="Training rows", ylabel="Double sigmoid risk", title="(b) The generalization bound"
    )
    right.legend(frameon=False)
    return ExperimentResult(figure, table, {"d": _COST, "seed": 0, "delta": 0.05, "p": 2, "q": 2})
