"""The `Recipe`: a network and its training schedule, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Json


@dataclass(frozen=True)
class Augmentation:
    """Random image transformations.

    Attributes:
        shift: The largest translation, as a fraction of the image's side.
        rotation: The largest rotation, in degrees.
        flip: Whether to flip horizontally.
        cutout: The side of a masked square, as a fraction of the image's side.
        color: The largest relative change of the brightness, the contrast and the saturation.
        mixup: The parameter alpha of mixup's Beta distribution.
    """

    shift: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    cutout: float = 0.0
    color: float = 0.0
    mixup: float = 0.0

    def __str__(self) -> str:
        parts = [
            f"shifts to {self.shift:.0%}" * bool(self.shift),
            f"rotation to {self.rotation:g} degrees" * bool(self.rotation),
            "flips" * self.flip,
            f"cutout of {self.cutout:.0%}" * bool(self.cutout),
            f"color jitter to {self.color:.0%}" * bool(self.color),
            f"mixup of {self.mixup:g}" * bool(self.mixup),
        ]
        return ", ".join(filter(None, parts)) or "none"


@dataclass(frozen=True)
class Recipe:
    """Every training setting except the method, the data and the seed.

    Attributes:
        name: "paper" or "fast".
        backbone: "mlp", "small-cnn", "vgg16", or a pretrained image backbone.
        epochs: The maximum number of epochs.
        batch_size: The number of rows per step.
        optimizer: "sgd", "adagrad", "adam", "adamw" or "muon".
        learning_rate: The initial learning rate.
        widths: The units of each layer of "mlp", or the filters of each block of "small-cnn".
        width_multiplier: Scales the filters of "vgg16".
        residual: Add a third convolution and a skip connection to each block of "small-cnn".
        dropout: The dropout rate after each layer of "mlp".
        batch_norm: Add batch normalization after each layer of "mlp".
        activation: The activation of "mlp".
        bins: The number of quantile bins in the piecewise-linear encoding of a numeric column.
        extrapolate_dates: Let a network see dates and seasons beyond those of its training rows.
        members: Train this many networks, vectorized into one model, each validated on its own fold.
        gate_speed: With `members`, the learning-rate multiplier of the per-feature input scales.
        stacking: For the method "risan" on tables, train the stacked ensemble.
        text_backbone: A frozen sentence encoder for text columns.
        frozen: Keep a pretrained backbone's weights, and train an "mlp" on its cached features.
        side: The input size of a pretrained backbone, in pixels.
        weight_decay: For "adamw", the decoupled decay; for "sgd", the L2 penalty on convolutions.
        dense_decay: For "sgd", the L2 penalty on hidden dense layers.
        learning_rate_decay: For "sgd", the rate is divided by `1 + learning_rate_decay * step`.
        schedule: "constant", "linear", "halve-every" or "halve-on-plateau".
        period: The epochs between halvings, or the plateau length that triggers one.
        max_period: With "halve-on-plateau", also halve after this many epochs at one rate.
        weight_averaging: Deploy the mean of the weights over this final fraction of the epochs.
        keep_best: End with the weights of the epoch with the lowest validation loss.
        evidence: Restore the best epoch only if it beats the last by this many standard errors.
        patience: With `keep_best`, stop after this many epochs without improvement.
        augmentation: The image transformations: `shift`, `rotation`, `flip`, `cutout`, `color`
            and `mixup`.
        refresh_batch_norm: Re-estimate the batch normalization statistics after training.
        mirror: At inference, average the outputs for an image and its horizontal flip.
        heads: Model arguments for every method.
        methods: Model arguments for the model class of a given name.
    """

    name: str
    backbone: str
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    widths: Sequence[int] = ()
    width_multiplier: float = 1.0
    residual: bool = False
    dropout: float = 0.0
    batch_norm: bool = False
    activation: str = "relu"
    bins: int = 0
    extrapolate_dates: bool = False
    members: int | None = None
    gate_speed: float = 0.0
    stacking: bool = False
    text_backbone: str | None = None
    frozen: bool = False
    side: int | None = None
    weight_decay: float = 0.0
    dense_decay: float = 0.0
    learning_rate_decay: float = 0.0
    schedule: str = "constant"
    period: int = 0
    max_period: int = 0
    weight_averaging: float = 0.0
    keep_best: bool = False
    evidence: float = 0.0
    patience: int | None = None
    augmentation: Augmentation = Augmentation()
    refresh_batch_norm: bool = False
    mirror: bool = False
    heads: Mapping[str, Any] = field(default_factory=dict)
    methods: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        for name in overrides.keys() - vars(self).keys():
            raise make_unknown_choice_error("recipe field", name, vars(self))
        if isinstance(overrides.get("augmentation"), Mapping):
            overrides = {**overrides, "augmentation": Augmentation(**overrides["augmentation"])}
        return replace(self, **overrides)

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**{**record, "augmentation": Augmentation(**record["augmentation"])})
