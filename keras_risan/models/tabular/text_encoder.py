"""A frozen sentence encoder, through the optional keras-hub."""

import tempfile
import threading
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.inputs.table.text import decode_text
from keras_risan.models import pretrained
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.types import Array, Json, Tensor

TEXT_PRESETS = {
    "minilm": "hf://sentence-transformers/all-MiniLM-L6-v2",
}
MAX_TOKENS = 256
_TOKENIZER_ROWS = 1_024
_BATCH_TOKENS = 2_048
_LENGTH_STEP = 8  # Few distinct shapes mean few compilations.
_lock = threading.Lock()  # Keras traces and loads models through global state.


def _load_preset(preset: str) -> tuple[Any, keras.Model]:
    """Return the preprocessor and the network. Without a pooling of its own, tokens are averaged."""
    models = pretrained.import_keras_hub().models
    options = {"sequence_length": MAX_TOKENS}
    backbone = models.Backbone.from_preset(preset, load_weights=False)
    if any(task.backbone_cls is type(backbone) for task in models.TextEmbedder.__subclasses__()):
        embedder = models.TextEmbedder.from_preset(preset, dtype="float32")
        embedder.preprocessor.sequence_length = MAX_TOKENS
        return embedder.preprocessor, keras.Model(embedder.input, embedder.output)
    preprocessor = models.TextClassifierPreprocessor.from_preset(preset, **options)
    backbone = models.Backbone.from_preset(preset, dtype="float32")
    outputs = backbone(backbone.input)
    tokens = outputs["sequence_output"] if isinstance(outputs, dict) else outputs
    mask = ops.cast(backbone.input["padding_mask"], "float32")[..., None]
    pooled = ops.sum(tokens * mask, axis=1) / ops.sum(mask, axis=1)
    return preprocessor, keras.Model(backbone.input, pooled)


@register_serializable
class SentenceEncoder(keras.Model):
    """Maps the slots of a text column to sentence embeddings.

    Args:
        preprocessor: A keras-hub layer from strings to right-padded tokens.
        network: A model from those tokens to one vector per row.
    """

    def __init__(self, preprocessor: Any, network: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessor, self.network = preprocessor, network
        self.network.jit_compile = False
        self.embedding_size = network.output.shape[-1]
        self.built = True

    @classmethod
    def from_preset(cls, name: str) -> Self:
        """Load a key of `TEXT_PRESETS`, or a keras-hub text preset or preset directory."""
        try:
            return cls(*_load_preset(TEXT_PRESETS.get(name, name)))
        except RisanError:
            raise
        except (OSError, ValueError, KeyError) as error:
            reason = str(error).splitlines()[0][:200]
            raise RisanError(
                f"Cannot load {format_option('backbone', name)} as a text encoder ({reason}). Use "
                f"{', '.join(TEXT_PRESETS)}, or a keras-hub text preset."
            ) from error

    def to_archive(self) -> Array:
        """Return the bytes of a `.keras` archive, with the weights and the tokenizer's assets."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "encoder.keras"
            self.save(path)
            return np.fromfile(path, "uint8")

    @classmethod
    def from_archive(cls, archive: Array) -> Self:
        pretrained.import_keras_hub()  # Importing registers its classes.
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "encoder.keras"
            archive.tofile(path)
            encoder: Self = keras.saving.load_model(path, compile=False, safe_mode=True)
        encoder.preprocessor([""])  # Builds the layer, which must not happen inside a graph.
        return encoder

    def _embed_texts(self, texts: list[str]) -> Array:
        tokens = {
            key: ops.convert_to_numpy(value) for key, value in self.preprocessor(texts).items()
        }
        lengths = -(-tokens["padding_mask"].sum(axis=1) // _LENGTH_STEP) * _LENGTH_STEP
        embeddings = np.empty((len(texts), self.embedding_size), "float32")
        for length in np.unique(lengths):
            indices = np.flatnonzero(lengths == length)
            batch_size = _BATCH_TOKENS // length
            for rows in np.split(indices, range(batch_size, len(indices), batch_size)):
                batch = {key: value[rows, :length] for key, value in tokens.items()}
                embeddings[rows] = self.network.predict_on_batch(batch)
        return embeddings

    def embed_slots(self, slots: Array) -> Array:
        """Return the embedding of each row. Equal texts are embedded once."""
        positions: dict[str, int] = {}
        inverse = [positions.setdefault(decode_text(row), len(positions)) for row in slots]
        texts = list(positions)
        with _lock:
            starts = range(0, len(texts), _TOKENIZER_ROWS)
            parts = [self._embed_texts(texts[start : start + _TOKENIZER_ROWS]) for start in starts]
        return np.concatenate(parts)[inverse]

    def embed_tensor(self, slots: Tensor) -> Tensor:
        """Return `embed_slots` as a TensorFlow graph, whose tokenizer needs tensorflow-text."""
        from keras_risan.export import text_ops

        tokens = self.preprocessor(text_ops.decode_texts(slots))
        return text_ops.map_unpadded_rows(self.network, tokens, self.embedding_size)

    def get_config(self) -> Json:
        parts = {"preprocessor": self.preprocessor, "network": self.network}
        return {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(**{key: keras.saving.deserialize_keras_object(config[key]) for key in config})
