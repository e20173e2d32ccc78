"""SelectiveNet on VGG-16 for CIFAR-10, as ordinary Keras that you can edit.

It takes the options of `risan train`, such as `--coverage 0.9` or `--epochs 1`, and writes an
ordinary run directory. Unedited, it trains the model of `--recipe paper`.
"""

import sys

import keras
from keras import layers, ops

import keras_risan as kr
from keras_risan.cli.main import main
from keras_risan.utils.types import Array, Tensor

WEIGHT_DECAY = 5e-4
ALPHA = 0.5  # The weight of the selective loss; the auxiliary head has the rest.
PENALTY = 32.0  # The paper's lambda.


def build_vgg16(images: Array, weight_decay: float, width_multiplier: float = 1.0) -> keras.Model:
    mean, deviation = images.mean(), images.std()
    stack = [keras.Input(images.shape[1:]), layers.Rescaling(1 / deviation, -mean / deviation)]
    l2 = keras.regularizers.L2(weight_decay)
    for block, (depth, filters) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)]):
        filters = round(filters * width_multiplier)
        for index in range(depth):
            if index:
                stack.append(layers.Dropout(0.4 if block else 0.3))
            stack.append(
                layers.Conv2D(filters, 3, padding="same", activation="relu", kernel_regularizer=l2)
            )
            stack.append(layers.BatchNormalization())
        # The name adds this block to the embedding of the out-of-distribution guard.
        stack.append(layers.MaxPooling2D(name=f"vgg{block + 1}_block_output"))
    return keras.Sequential([*stack, layers.Dropout(0.5), layers.Flatten()])


def build_backbone(task: kr.Task, weight_decay: float) -> keras.Model:
    trainer = task.trainer
    images = trainer.x[trainer.training_indices[0][:5_000]]
    return build_vgg16(images, weight_decay, trainer.recipe.width_multiplier)


def build_model(task: kr.Task) -> kr.SelectiveNet:
    backbone, class_count = build_backbone(task, WEIGHT_DECAY), len(task.classes)
    l2 = keras.regularizers.L2(WEIGHT_DECAY)
    heads = {
        "trunk": [
            keras.Input(backbone.output_shape[1:]),
            layers.Dense(512, "relu", kernel_regularizer=l2),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
        ],
        "f_head": [keras.Input((512,)), layers.Dense(class_count)],
        "g_trunk": [
            keras.Input((512,)),
            layers.Dense(512, "relu", kernel_regularizer=l2),
            layers.BatchNormalization(),
            layers.Rescaling(0.1),
        ],
        "g_head": [keras.Input((512,)), layers.Dense(1)],
        "h_head": [keras.Input((512,)), layers.Dense(class_count)],
    }
    coverage = task.point.coverage or 0.8
    model = kr.SelectiveNet(
        backbone,
        coverage,
        classes=task.classes,
        shared_hidden=True,
        custom_heads={name: keras.Sequential(stack) for name, stack in heads.items()},
    )

    def compute_loss(y: Tensor, outputs: dict, weights: Tensor, training: bool) -> Tensor:
        losses, auxiliary_losses = (
            keras.losses.sparse_categorical_crossentropy(y, outputs[head], from_logits=True)
            for head in ("logits", "auxiliary")
        )
        g = ops.sigmoid(outputs["g_logit"])
        selective_risk = ops.mean(losses * g) / ops.mean(g)
        selective_loss = selective_risk + PENALTY * ops.relu(coverage - ops.mean(g)) ** 2
        return ALPHA * selective_loss + (1 - ALPHA) * ops.mean(auxiliary_losses)

    model.objective = compute_loss
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True))
    return model


def compute_learning_rate(epoch: int, step: int) -> float:
    return 0.1 * 0.5 ** (epoch // 25) / (1 + 1e-6 * step)


def fit_model(task: kr.Task) -> kr.SelectiveNet:
    model = build_model(task)
    schedule = keras.callbacks.LearningRateScheduler(
        lambda epoch: compute_learning_rate(epoch, int(model.optimizer.iterations))
    )
    task.trainer.fit(model, [schedule])
    return model


def train_model(dataset: str) -> int:
    # The recipe supplies the augmentation: rotation to 15 degrees, shifts to 10%, and flips.
    settings = "--recipe paper --epochs 300 --set batch_size=128 --set schedule=constant"
    method = "cifar10_vgg_selectivenet:fit_model"
    arguments = ["--dataset", dataset, "--method", method, *settings.split(), *sys.argv[1:]]
    return main(["train", *(sys.argv[1:] if "--resume" in sys.argv else arguments)])


if __name__ == "__main__":
    sys.exit(train_model("cifar10"))
