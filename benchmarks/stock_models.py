"""Usual models in stock Keras. Each takes the Keras to build with, since TFMOT needs Keras 2."""

from typing import Any


def spotter(keras: Any) -> Any:
    """DS-CNN (Zhang and others, 2017), on 49 frames of 10 MFCCs."""
    layers = keras.layers
    stack = [layers.Conv2D(64, (10, 4), 2, "same")]
    for _ in range(4):
        stack += [layers.DepthwiseConv2D(3, padding="same"), layers.Conv2D(64, 1)]
    normed = [each for conv in stack for each in (conv, layers.BatchNormalization(), layers.ReLU())]
    head = [
        layers.Dropout(0.2),
        layers.AveragePooling2D((25, 5)),
        layers.Flatten(),
        layers.Dense(12),
    ]
    return keras.Sequential([keras.Input([49, 10, 1]), *normed, *head])


def resnet(keras: Any) -> Any:
    layers = keras.layers

    def conv(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        return layers.BatchNormalization()(
            layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        )

    inputs = keras.Input([32, 32, 3])
    x = layers.ReLU()(conv(inputs, 16, 3))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        branch = conv(layers.ReLU()(conv(x, filters, 3, stride)), filters, 3)
        x = layers.ReLU()(layers.Add()([branch, x if stride == 1 else conv(x, filters, 1, stride)]))
    return keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def mobilenet(keras: Any) -> Any:
    return keras.applications.MobileNetV2(weights=None, alpha=0.35)


def _wav2letter(keras: Any, shape: list[int], convolution: Any) -> Any:
    stack = [keras.Input(shape)]
    for taps, stride in ((12, 2), (7, 1), (7, 1), (1, 1)):
        stack += [convolution(64, taps, stride), keras.layers.LeakyReLU(0.2)]
    return keras.Sequential([*stack, convolution(29, 1, 1)])


def wav2letter_2d(keras: Any) -> Any:
    return _wav2letter(
        keras, [1, 296, 39], lambda n, k, s: keras.layers.Conv2D(n, (1, k), (1, s), "same")
    )


def wav2letter_1d(keras: Any) -> Any:
    return _wav2letter(keras, [296, 39], lambda n, k, s: keras.layers.Conv1D(n, k, s, "same"))


MODELS = {f.__name__: f for f in (spotter, resnet, mobilenet, wav2letter_2d, wav2letter_1d)}


def settled(model: Any, examples: Any) -> Any:
    """Give each batch norm the statistics of `examples`, or a deep fresh model would give zeros."""
    for layer in model.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    model(examples, training=True)
    return model
