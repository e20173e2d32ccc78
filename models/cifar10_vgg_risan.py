"""RISAN on VGG-16 for CIFAR-10's automobiles against trucks, as ordinary Keras that you can edit.

It takes the options of `risan train`, such as `--d 0.1` or `--epochs 1`, and writes an ordinary run
directory. Unedited, it trains the model of `--recipe paper` (Table 1).
"""

import sys

import keras
from cifar10_vgg_selectivenet import build_backbone
from keras import layers, ops

import keras_risan as kr
from keras_risan.cli.main import main
from keras_risan.utils.types import Tensor

CONVOLUTION_DECAY, DENSE_DECAY = 1e-4, 1e-7
GAMMA = 1e-3


def build_head(input_width: int, widths: list[int], output_width: int = 0) -> keras.Model:
    stack = [keras.Input((input_width,))]
    for width in widths:
        l2 = keras.regularizers.L2(DENSE_DECAY)
        stack.append(layers.Dense(width, "relu", kernel_regularizer=l2))
        stack += [layers.BatchNormalization(), layers.Dropout(0.5)]
    return keras.Sequential(stack + ([layers.Dense(output_width)] if output_width else []))


def build_model(task: kr.Task, alpha: float = 0.7) -> kr.RISAN:
    """`alpha` is the weight of the double sigmoid loss; the auxiliary head has the rest."""
    backbone, d = build_backbone(task, CONVOLUTION_DECAY), task.point.d or 0.1
    heads = {
        "trunk": build_head(backbone.output_shape[1], [512, 256, 128]),
        "f_head": build_head(128, [], 1),
        "auxiliary_head": build_head(128, [], 2),
        "rho_head": build_head(backbone.output_shape[1], [512, 256, 64], 1),  # A ReLU follows.
    }
    model = kr.RISAN(backbone, d, GAMMA, joint=True, classes=task.classes, custom_heads=heads)

    def compute_loss(y: Tensor, outputs: dict, weights: Tensor, training: bool) -> Tensor:
        z, rho = (2 * ops.cast(y, "float32") - 1) * outputs["f"], outputs["rho"][:, 0]
        # Eq. 3. The paper's sigmoid decreases, hence the signs.
        double_sigmoid = 2 * d * ops.sigmoid(-GAMMA * (z - rho))
        double_sigmoid += 2 * (1 - d) * ops.sigmoid(-GAMMA * (z + rho))
        auxiliary = keras.losses.sparse_categorical_crossentropy(y, outputs["auxiliary"], True)
        return ops.mean(alpha * double_sigmoid + (1 - alpha) * auxiliary)

    model.objective = compute_loss
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True))
    return model


def fit_model(task: kr.Task, alpha: float = 0.7) -> kr.RISAN:
    model = build_model(task, alpha)
    # `rate` is the trainer's plateau schedule, which a checkpoint restores; see SCHEDULE.
    decay = keras.callbacks.LearningRateScheduler(
        lambda epoch, rate: rate / (1 + 1e-6 * int(model.optimizer.iterations))
    )
    task.trainer.fit(model, [decay])
    return model


# Start at 0.1, and halve after 20 epochs without a better validation loss, or 25 at one rate.
SCHEDULE = (
    "--set learning_rate=0.1 --set schedule=halve-on-plateau --set period=20 --set max_period=25"
)


def train_model(dataset: str, method: str) -> int:
    options = ["--dataset", dataset, "--method", method, "--recipe", "paper", *SCHEDULE.split()]
    return main(["train", *([] if "--resume" in sys.argv else options), *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(train_model("cifar", "cifar10_vgg_risan:fit_model"))
