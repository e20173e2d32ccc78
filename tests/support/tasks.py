"""Models as a recipe builds them, without training."""

from types import SimpleNamespace

import keras
import numpy as np

import keras_risan as kr
from keras_risan.models import backbones
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.training.keras_method import NetworkBuilder
from keras_risan.training.methods import METHODS
from keras_risan.training.task import Task

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), "uint8")


def make_task(recipe, class_count=2):
    is_vgg = recipe.backbone == "vgg16"
    x = IMAGES if is_vgg else np.zeros((8, 5), "float32")

    def build_backbone():
        if is_vgg:
            return backbones.vgg16(x, recipe.width_multiplier)
        return backbones.mlp(recipe.widths, None, recipe.dropout, recipe.batch_norm)

    trainer = SimpleNamespace(
        x=x,
        recipe=recipe,
        training_indices=[np.arange(8)],
        fit=lambda model, callbacks=(): model.build((None, *x.shape[1:])),
    )
    classes = list(range(class_count)) or None
    return Task(trainer, build_backbone, classes, None, OperatingPoint(), (), {})


def build_method_model(method, task):
    return (NetworkBuilder(kr.RISAN) if method == "risan" else METHODS[method].fit_model)(task)


def describe_layers(network):
    """Return the layers in the notation C64 (convolution), D512 (dense), N, P and dropout rates."""
    symbols = []
    for layer in network.layers:
        activation = "r" if getattr(layer, "activation", None) is keras.activations.relu else ""
        if isinstance(layer, keras.layers.Conv2D):
            symbols.append(f"C{layer.filters}{activation}")
        elif isinstance(layer, keras.layers.Dense):
            symbols.append(f"D{layer.units}{activation}")
        elif isinstance(layer, keras.layers.BatchNormalization):
            symbols.append("N")
        elif isinstance(layer, keras.layers.MaxPooling2D):
            symbols.append("P")
        elif isinstance(layer, keras.layers.Dropout):
            symbols.append(str(layer.rate))
    return " ".join(symbols)
