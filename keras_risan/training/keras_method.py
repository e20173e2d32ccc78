"""Methods whose model is built and fitted in Keras, from a `Task`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from keras_risan.backend.hardware import select_precision, use_devices, use_dtype_policy
from keras_risan.models import backbones
from keras_risan.models.base import AbstainingModel
from keras_risan.models.inference import copy_as_float32, refresh_batch_norm
from keras_risan.training.cross_fitting import compute_in_sample_scores, compute_member_scores
from keras_risan.training.features import build_preprocessing, build_pretrained
from keras_risan.training.task import Task
from keras_risan.training.trainer import Trainer
from keras_risan.training.training_data import MethodResult, TrainingData
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

_SAMPLE_VALUE_COUNT = 2**24
_BATCH_NORM_BATCH_SIZE, _BATCH_NORM_BATCH_COUNT = 128, 16


def _build_backbone(data: TrainingData, sample: Array, member_count: int) -> keras.Layer:
    recipe = data.recipe
    if data.backbone is not None:
        return copy_as_float32(data.backbone)  # The caller's weights stay unchanged.
    if recipe.backbone == "mlp" or recipe.frozen:
        return backbones.mlp(
            recipe.widths,
            member_count if recipe.members else None,
            recipe.dropout,
            recipe.batch_norm,
            recipe.activation,
            recipe.gate_speed,
        )
    with use_dtype_policy(select_precision()):
        if recipe.backbone == "vgg16":
            return backbones.vgg16(sample, recipe.width_multiplier)
        if recipe.backbone == "small-cnn":
            return backbones.small_cnn(sample, recipe.widths, recipe.residual)
        return build_pretrained(data)


@dataclass(frozen=True)
class KerasMethod:
    """Prepares a `Task` for `fit_model`, and scores the validation rows with the model it returns.

    Attributes:
        fit_model: A function from a `Task` to a fitted model.
        uses_bins: Whether numeric columns get the recipe's piecewise-linear encoding.
    """

    fit_model: Callable[[Task], AbstainingModel]
    uses_bins: bool = True

    def __call__(self, data: TrainingData) -> MethodResult:
        recipe = data.recipe
        training, validation = data.split_members(recipe.members)
        shuffled = np.random.default_rng(data.seed).permutation(np.unique(np.concatenate(training)))
        sample = np.asarray(data.x[shuffled[: max(16, _SAMPLE_VALUE_COUNT // data.x[0].size)]])
        preprocessing, features, embeddings = build_preprocessing(
            data, sample, recipe.bins * self.uses_bins
        )
        trainer = Trainer(
            features,
            data.y,
            training,
            validation,
            recipe,
            data.seed,
            data.checkpoint,
            data.callbacks,
        )
        task = Task(
            trainer,
            lambda: _build_backbone(data, sample, len(training)),
            data.classes,
            data.split.folds,
            data.point,
            data.costs,
            data.model_options,
        )
        with use_devices(data.device_count):
            model = self.fit_model(task)
        if data.device_count > 1 or model.backbone.compute_dtype != "float32":
            model = copy_as_float32(model)
        if recipe.refresh_batch_norm:
            size = min(_BATCH_NORM_BATCH_SIZE, len(shuffled))
            count = min(_BATCH_NORM_BATCH_COUNT, len(shuffled) // size)
            batches = shuffled[: count * size].reshape(count, size)
            refresh_batch_norm(model, (features[indices] for indices in batches))
        indices, scores = (
            np.concatenate(validation),
            compute_member_scores(model, features, validation),
        )
        return MethodResult(
            model.with_networks(data.schema, preprocessing=preprocessing),
            scores if embeddings is None else replace(scores, embedding=embeddings[indices]),
            indices,
            compute_in_sample_scores(model, features, validation) if model.members else None,
            trainer.state.history,
            trainer.uses_validation and bool(trainer.state.history),
        )


@dataclass(frozen=True)
class NetworkBuilder:
    """Constructs a model class from the recipe and the task, and trains it.

    Attributes:
        model_class: The method's model.
        variant: The constructor arguments that select the variant.
        variant_name: The key of the recipe's arguments for this variant alone.
        second_backbone: The constructor argument that takes a separate network.
    """

    model_class: type[AbstainingModel]
    variant: Mapping[str, Any] = field(default_factory=dict)
    variant_name: str = ""
    second_backbone: str | None = None

    def __call__(self, task: Task) -> AbstainingModel:
        recipe = task.trainer.recipe
        class_names = (base.__name__ for base in self.model_class.__mro__)
        arguments = {
            "classes": task.classes,
            "regression": task.classes is None,
            "members": len(task.trainer.training_indices) if recipe.members else None,
            "mirror": recipe.mirror,
            **recipe.heads,
            **self.model_class.get_config_for_operating_point(task.point, task.costs),
            **next((recipe.methods[name] for name in class_names if name in recipe.methods), {}),
            **self.variant,
            **recipe.methods.get(self.variant_name, {}),
            **({self.second_backbone: task.backbone()} if self.second_backbone else {}),
            **task.options,
        }
        try:
            model = self.model_class(task.backbone(), **arguments)
        except ValueError as error:
            raise RisanError(str(error).splitlines()[0]) from error
        task.trainer.fit(model)
        return model
