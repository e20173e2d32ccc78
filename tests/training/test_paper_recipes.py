"""Each paper recipe against tables written from the papers and the authors' settings.

C is a convolution, D a dense layer, r a ReLU, N batch normalization, P a max-pool, and a number a
dropout rate.
"""

import pytest
from support.tasks import build_method_model, describe_layers, make_task

from keras_risan.training.optimizers import build_optimizer
from keras_risan.training.paper_recipes import PAPER_RECIPES
from keras_risan.training.recipe import Augmentation

VGG16 = (
    "C64r N 0.3 C64r N P C128r N 0.4 C128r N P C256r N 0.4 C256r N 0.4 C256r N P "
    "C512r N 0.4 C512r N 0.4 C512r N P C512r N 0.4 C512r N 0.4 C512r N P 0.5"
)
PREDICTION_STACK = "D512r N 0.5 D256r N 0.5 D128r N 0.5"
REJECTION_STACK = "D512r N 0.5 D256r N 0.5 D64r N 0.5"
DENSE = "D64r N 0.1 "


def build_model(dataset, method, class_count=2, **overrides):
    task = make_task(PAPER_RECIPES[dataset].with_overrides(overrides), class_count)
    return build_method_model(method, task)


def test_backbone_is_vgg16():
    assert describe_layers(make_task(PAPER_RECIPES["cifar"]).backbone()) == VGG16


@pytest.mark.parametrize(
    ("dataset", "method", "class_count", "expected"),
    [
        (
            "cifar",
            "risan",
            2,
            {
                "trunk": PREDICTION_STACK,
                "f_head": "D1",
                "auxiliary_head": "D2",
                "rho_head": REJECTION_STACK + " D1",
            },
        ),
        ("cifar", "selectivenet", 2, {"trunk": PREDICTION_STACK, "g_trunk": REJECTION_STACK}),
        ("cifar", "dac", 2, {"head": PREDICTION_STACK + " D3"}),
        (
            "cifar10",
            "selectivenet",
            10,
            {"trunk": "D512r N 0.5", "g_trunk": "D512r N", "g_head": "D1", "h_head": "D10"},
        ),
        ("cifar10", "softmax", 10, {"head": "D512r N 0.5 D10"}),
        ("ilpd", "risan-const", 2, {"backbone": (DENSE * 3).strip(), "f_head": "D1"}),
        ("phishing", "risan-na", 2, {"backbone": (DENSE * 4).strip()}),
        ("concrete", "selectivenet", 0, {"backbone": "D64r N", "g_trunk": "D16r N"}),
    ],
)
def test_layers_match_the_paper(dataset, method, class_count, expected):
    model = build_model(dataset, method, class_count, width_multiplier=1 / 64)
    assert {name: describe_layers(getattr(model, name)) for name in expected} == expected


@pytest.mark.parametrize(
    ("dataset", "method", "expected"),
    [
        ("cifar", "risan", {"alpha": 0.7, "gamma": 1e-3, "joint": True, "rho_offset": 0}),
        ("mnist", "risan", {"alpha": 0.7, "gamma": 1e-3}),
        ("cats-vs-dogs", "risan", {"alpha": 0.9, "gamma": 1e-3}),
        ("cbis-ddsm", "risan", {"alpha": 0.7, "gamma": 1}),
        ("cbis-ddsm", "risan-na", {"auxiliary": False, "gamma": 1e-3}),
        ("ionosphere", "risan-const", {"gamma": 2, "joint": True}),
        ("ilpd", "risan-const", {"gamma": 1}),
        ("svhn", "selectivenet", {"alpha": 0.5, "penalty": 32, "selection_scale": 0.1}),
    ],
)
def test_loss_parameters_match_the_paper(dataset, method, expected):
    model = build_model(dataset, method, width_multiplier=1 / 64, heads={})
    assert {name: getattr(model, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("cifar", (250, 64, "sgd", 0.1, 1e-4, 1e-7, 1e-6, "halve-on-plateau", 20)),
        ("mnist", (150, 64, "sgd", 0.1, 1e-4, 1e-7, 1e-6, "halve-on-plateau", 20)),
        ("cats-vs-dogs", (250, 128, "sgd", 0.1, 1e-4, 1e-7, 1e-6, "halve-on-plateau", 20)),
        ("cifar10", (300, 128, "sgd", 0.1, 5e-4, 5e-4, 1e-6, "halve-every", 25)),
        ("ilpd", (100, 32, "adagrad", 1e-3, 0, 0, 0, "constant", 0)),
        ("concrete", (800, 256, "adam", 5e-4, 0, 0, 0, "constant", 0)),
    ],
)
def test_schedule_and_regularization_match_the_paper(dataset, expected):
    names = "epochs batch_size optimizer learning_rate weight_decay dense_decay learning_rate_decay"
    recipe = PAPER_RECIPES[dataset]
    assert (
        tuple(getattr(recipe, name) for name in [*names.split(), "schedule", "period"]) == expected
    )


def test_augmentation_matches_the_paper():
    assert PAPER_RECIPES["cifar"].augmentation == Augmentation(shift=0.1, rotation=15, flip=True)


def test_adagrad_accumulator_starts_at_zero():
    assert build_optimizer(PAPER_RECIPES["ilpd"], None, 1).initial_accumulator_value == 0


def test_selectivenet_rate_halves_every_25_epochs():
    model = build_model("cifar10", "softmax", width_multiplier=1 / 64)
    optimizer = build_optimizer(PAPER_RECIPES["cifar10"], model, steps_per_epoch=10)
    optimizer.iterations.assign(500)
    assert float(optimizer.learning_rate) == pytest.approx(0.025, rel=1e-3)
