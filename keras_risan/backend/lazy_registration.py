"""Placeholders in Keras's registry, so that `load_model` works after a bare `import keras_risan`."""

import importlib
from dataclasses import dataclass
from typing import Any

import wrapt

REGISTERED_CLASSES = {
    "models.risan": ["RISAN"],
    "models.tabular.stacked_risan": ["StackedRISAN"],
    "models.selectivenet": ["SelectiveNet"],
    "models.dac": ["DAC"],
    "models.softmax": ["SoftmaxResponse"],
    "models.mc_dropout": ["MCDropout"],
    "models.sat": ["SelfAdaptiveTraining"],
    "models.gambler": ["DeepGamblers"],
    "models.existing": ["ExistingClassifier"],
    "models.kernel": ["KernelMachine"],
    "models.layers.convolutional": ["Conv3x3", "FusedBatchNormalization", "ThriftyDropout"],
    "models.layers.dense": ["MemberDense"],
    "models.layers.table_features": ["TableFeatures"],
    "models.tabular.text_encoder": ["SentenceEncoder"],
    "models.tabular.text_features": ["TextFeatures"],
    "models.fit_metrics": ["Coverage", "SelectiveRisk", "CostRisk"],
    "losses": ["DoubleSigmoidLoss"],
    "backend.optimizers": ["L2SGD", "FusedAdam"],
}


@dataclass(frozen=True)
class _Placeholder:
    """Imports the module, whose class then replaces this registry entry."""

    module: str
    key: str

    def from_config(self, config: dict[str, Any]) -> Any:
        import keras

        importlib.import_module(f"keras_risan.{self.module}")
        return keras.saving.get_custom_objects()[self.key].from_config(config)


def _register_placeholders(keras: Any) -> None:
    for module, names in REGISTERED_CLASSES.items():
        for key in (f"keras_risan>{name}" for name in names):
            keras.saving.get_custom_objects().setdefault(key, _Placeholder(module, key))


def register_on_keras_import() -> None:
    wrapt.register_post_import_hook(_register_placeholders, "keras")
