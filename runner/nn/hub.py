"""A model of the Hugging Face hub as a KerasHub backbone, with a new head or its own logits."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from runner.data.dataset import Spec
from runner.data.tokens import HUB_PADDING, tokenized
from runner.errors import ConfigError
from runner.gradients.device import in_xla
from runner.gradients.role import Role, layers_of

Record = dict[str, Any]

_BUCKET = 8
_EPSILONS = ("layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps")


def backbone(record: Record, weights: Path | None) -> keras.Model:
    """The network that a record describes, with the weights of a folder if one is given."""
    # KerasHub 0.32 imports these two from where they were before Keras 3.16.
    from keras.src.backend.common import masking

    for name in ("get_keras_mask", "set_keras_mask"):
        vars(keras.src.backend).setdefault(name, getattr(masking, name))
    from keras_hub.src.utils.timm.preset_loader import TimmPresetLoader
    from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader
    from keras_hub.src.utils.transformers.safetensor_utils import SafetensorLoader

    class Tensors(SafetensorLoader):
        def port_weight(self, keras_variable: Any, hf_weight_key: str, hook_fn: Any = None) -> None:
            if "pooler" not in hf_weight_key:  # It is not used, and many models lack it.
                # Without its prefix, a key fits a model saved with a head or without.
                key = hf_weight_key.removeprefix(f"{kind}.")
                super().port_weight(keras_variable, key, hook_fn)

    config, kind = record["config"], record["type"]
    loader = (TimmPresetLoader if kind == "resnet" else TransformersPresetLoader)(None, config)
    try:
        model = loader.load_backbone(loader.check_backbone_class(), False)
        if weights:
            with Tensors(str(weights)) as tensors:
                loader.converter.convert_weights(model, tensors, config)
    except Exception as error:  # Safetensors and the converters raise many kinds.
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise ConfigError(f"KerasHub can't load {record['name']}. It says: {reason}") from None
    _as_configured(model, config)
    role = Role(model)
    role.freeze(path for path in role.weights if path.startswith("pooled_dense/"))
    return model


def _as_configured(model: keras.Model, config: Record) -> None:
    """KerasHub has its own epsilons, and gives BERT an approximate GELU."""
    epsilon = next((config[key] for key in _EPSILONS if key in config), None)
    activation = config.get("hidden_act") or config.get("activation")
    for layer in layers_of(model):
        if epsilon and "LayerNorm" in type(layer).__name__:
            layer.epsilon = epsilon
        if layer.name == "feedforward_intermediate_dense" and activation in ("gelu", "relu"):
            layer.activation = keras.activations.get(activation)


def trimmed(ids: tf.Tensor) -> tf.Tensor:
    """Rows of ids without the padding that all have, but in steps of 8. XLA needs fixed shapes."""
    if in_xla():
        return ids
    longest = tf.reduce_max(tf.math.count_nonzero(ids != HUB_PADDING, axis=1, dtype=tf.int32))
    return ids[:, : tf.maximum(-(-longest // _BUCKET), 1) * _BUCKET]


class TextModel(keras.Layer):
    """From padded ids to a vector for each text or, without `pooling`, each next id's logits."""

    def __init__(self, backbone: keras.Model, pooling: str | None) -> None:
        super().__init__(name="text", autocast=False)
        self.backbone, self._pooling = backbone, pooling
        self.built = True

    def call(self, ids: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        ids = tf.cast(trimmed(ids) if self._pooling else ids, tf.int32)
        real = tf.cast(ids != HUB_PADDING, tf.int32)
        given = {"token_ids": ids * real, "padding_mask": real, "segment_ids": tf.zeros_like(ids)}
        hidden = self.backbone(
            {name: given[name] for name in self.backbone.input}, training=training
        )
        hidden = hidden["sequence_output"] if isinstance(hidden, dict) else hidden
        if not self._pooling:
            return self.backbone.token_embedding(hidden, reverse=True)
        if self._pooling == "first":
            return hidden[:, 0]
        share = real / tf.maximum(tf.reduce_sum(real, axis=1, keepdims=True), 1)
        return tf.einsum("nt,ntd->nd", tf.cast(share, hidden.dtype), hidden)

    def compute_output_spec(self, ids: Any, training: Any = None) -> keras.KerasTensor:
        count, width = self.backbone.token_embedding.embeddings.shape
        shape = (ids.shape[0], width) if self._pooling else (*ids.shape, count)
        return keras.KerasTensor(shape, self.compute_dtype)


def language_model(network: keras.Model) -> keras.Model:
    """From ids to the logits of each next one."""
    ids = keras.Input((None,), dtype="int32")
    return keras.Model(ids, TextModel(network, None)(ids), name="hub")


def with_head(network: keras.Model, record: Record, spec: Spec, outputs: int) -> keras.Model:
    """A `body` from the data's inputs to features, and then a `head` that starts at 0."""
    encoding = spec.encoding or {}
    is_ids = encoding.get("kind") == "text"
    inputs = keras.Input(spec.input_shape, dtype="int32" if is_ids else "float32")
    others = []
    if "images" in record:
        x = _pooled_images(network, record, inputs, is_sized="fit" in encoding)
    else:
        # A table's row has the features of its other columns first.
        text = tokenized(encoding)
        assert text
        if start := spec.input_shape[0] - text["length"]:
            others = [inputs[:, :start]]
        x = TextModel(network, "first" if record["pools_first"] else "mean")(inputs[:, start:])
    # So that one learning rate suits the heads of all models.
    x = layers.LayerNormalization(center=False, scale=False, epsilon=1e-9, dtype="float32")(x)
    x = layers.Concatenate(dtype="float32")([x, *others]) if others else x
    body = keras.Model(inputs, x, name="body")
    head = layers.Dense(outputs, kernel_initializer="zeros", name="head")
    given = keras.Input(batch_shape=inputs.shape, dtype=inputs.dtype)
    return keras.Model(given, head(body(given)), name="hub")


def _pooled_images(network: keras.Model, record: Record, x: Any, is_sized: bool) -> Any:
    """The features of pixels from 0 to 1. Only a ResNet takes the size that the user chose."""
    images, convolves = record["images"], record["type"] == "resnet"
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4 or x.shape[-1] not in (1, 3):
        raise ConfigError(
            f"{record['name']} takes grey or RGB images, and each example has shape {x.shape[1:]}."
        )
    if x.shape[-1] == 1:
        x = layers.Concatenate(dtype="float32")([x] * 3)
    if list(x.shape[1:3]) != images["size"] and not (convolves and is_sized):
        x = layers.Resizing(*images["size"], antialias=True, dtype="float32")(x)
    pairs = list(zip(images["mean"], images["std"], strict=True))
    scale, offset = [1 / std for _, std in pairs], [-mean / std for mean, std in pairs]
    x = layers.Rescaling(scale, offset, name="preprocess", dtype="float32")(x)
    if convolves:  # As a plain model, it saves and loads without KerasHub.
        x = keras.Model(network.input, network.output, name="resnet")(x)
        return layers.GlobalAveragePooling2D(name="pooled")(x)
    return network(x)[:, 0]
