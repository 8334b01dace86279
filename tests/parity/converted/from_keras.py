"""Keras models, as tf2onnx writes them."""

from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from keras import layers

from converted.case import CLASSES, RATE, ids, numbers, write_answers


def _store_captured_means(path: Path, model: keras.Model) -> None:
    """tf2onnx 1.17 leaves a Normalization's mean and variance among the graph's inputs."""
    file = onnx.load(path)
    for captured in file.graph.input[1:]:
        if captured.name.endswith("/Sub/y:0"):
            mean = np.array(model.get_layer(captured.name.split("/")[1]).mean)
            file.graph.initializer.append(onnx.numpy_helper.from_array(mean, captured.name))
    del file.graph.input[1:]
    onnx.save(file, path)


def _write(folder: Path, x: np.ndarray, *stack: layers.Layer) -> None:
    keras.utils.set_random_seed(0)
    value = first = keras.Input(x.shape[1:], dtype=x.dtype.name, name="x")
    for layer in (*stack, layers.Dense(CLASSES)):
        value = layer(value)
    model = keras.Model(first, value)
    draw = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight + 0.1 * draw.standard_normal(weight.shape))
    model(x)
    model.export(folder / "model.onnx", format="onnx", verbose=False)
    _store_captured_means(folder / "model.onnx", model)

    def step(batch: np.ndarray, labels: np.ndarray) -> float:
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(labels, model(batch), True)
            loss = tf.reduce_mean(losses)
        weights = model.trainable_weights
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(RATE * tf.convert_to_tensor(gradient))
        return float(loss)

    write_answers(folder, x, lambda: model(x), step, model.trainable_weights)


def _normalization(x: np.ndarray) -> layers.Layer:
    layer = layers.Normalization()
    layer.adapt(x)
    return layer


def mlp(folder: Path) -> None:
    x = numbers(4) * np.float32([12, 600, 2, 0.1]) + np.float32([40, 2500, 5, 0])
    _write(folder, x, _normalization(x), layers.Dense(6, "relu"), layers.Dense(1, "tanh"))


def cnn(folder: Path) -> None:
    x = numbers(8, 8, 3) * 50 + 128
    scaling = [layers.Rescaling(1 / 127.5, -1), _normalization(x / 127.5 - 1)]
    body = [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.MaxPooling2D()]
    body += [layers.DepthwiseConv2D(3, activation="tanh"), layers.Flatten()]
    _write(folder, x, *scaling, *body)


def channel_rescaling(folder: Path) -> None:
    scaling = layers.Rescaling([0.017, 0.018, 0.016], [-2.1, -2.0, -1.8])
    body = [layers.Conv2D(4, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    _write(folder, numbers(6, 6, 3) * 50 + 128, scaling, *body)


def lstm(folder: Path) -> None:
    _write(folder, numbers(5, 4), layers.LSTM(6, return_sequences=True), layers.LSTM(5))


def bidirectional_lstm(folder: Path) -> None:
    _write(folder, ids(11, 5), layers.Embedding(11, 4), layers.Bidirectional(layers.LSTM(5)))


def gru(folder: Path) -> None:
    _write(folder, numbers(5, 4), layers.GRU(6))


def gru_with_one_bias(folder: Path) -> None:
    _write(folder, numbers(5, 4), layers.GRU(6, reset_after=False))


def simple_rnn(folder: Path) -> None:
    _write(folder, numbers(5, 4), layers.SimpleRNN(6))


def attention(folder: Path) -> None:
    def block(x: keras.KerasTensor) -> keras.KerasTensor:
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
        return layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(12, "gelu")(x)))

    _write(folder, ids(11, 5), layers.Embedding(11, 8), block, layers.GlobalAveragePooling1D())


def layer_norm_first(folder: Path) -> None:
    _write(folder, numbers(6), layers.LayerNormalization(), layers.Dense(5), layers.PReLU())


def conv3d(folder: Path) -> None:
    body = [layers.Conv3D(3, 2, activation="relu"), layers.MaxPooling3D(), layers.Flatten()]
    # TensorFlow's 3-D pooling sends the gradient to all within 1e-5 of the maximum: no two may be.
    _write(folder, numbers(5, 5, 5, 3), *body)
