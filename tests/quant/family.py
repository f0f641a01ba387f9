"""Small versions of public speech networks, written as their papers or their public code are."""

import keras
import numpy as np
from keras import layers as L
from keras import ops

F, C, CLASSES = 16, 16, 11


class ConvNorm(L.Layer):
    def __init__(self, filters, taps=1, strides=1, dilation=1, separable=False):
        super().__init__()
        kind = L.SeparableConv1D if separable else L.Conv1D
        self.conv = kind(filters, taps, strides, "same", dilation_rate=dilation, use_bias=False)
        self.norm = L.BatchNormalization()

    def call(self, x, training=False):
        return self.norm(self.conv(x), training=training)


class SqueezeExcite(L.Layer):
    def __init__(self, activation="relu"):
        super().__init__()
        self.down, self.up = L.Dense(C // 4, activation), L.Dense(C)

    def call(self, x):
        return x * ops.sigmoid(self.up(self.down(ops.mean(x, axis=1, keepdims=True))))


class JasperBlock(L.Layer):
    """NeMo's block, from which Jasper, QuartzNet, MatchboxNet and Citrinet are all made."""

    def __init__(self, taps, separable=True, excite=False, stride=1, activation=ops.relu):
        super().__init__()
        self.convs = [ConvNorm(C, taps, step, separable=separable) for step in (1, stride)]
        self.excite = SqueezeExcite() if excite else L.Identity()
        self.stride, self.activation, self.dropout = stride, activation, L.Dropout(0.1)

    def build(self, shapes):
        self.residuals = [ConvNorm(C, strides=self.stride) for _ in shapes]

    def call(self, panes, training=False):
        y = self.dropout(self.activation(self.convs[0](panes[-1])), training=training)
        y = self.excite(self.convs[1](y))
        for residual, pane in zip(self.residuals, panes, strict=True):
            y = y + residual(pane)
        return self.dropout(self.activation(y), training=training)


class Jasper(keras.Model):
    """Subclassed throughout, with dense residuals."""

    def __init__(self):
        super().__init__()
        self.first, self.last = ConvNorm(C, 11, 2), ConvNorm(C, 5, dilation=2)
        self.blocks = [JasperBlock(taps, separable=False) for taps in (5, 7)]
        self.letters = L.Conv1D(CLASSES, 1)

    def call(self, x):
        panes = [ops.relu(self.first(x))]
        for block in self.blocks:
            panes.append(block(list(panes)))
        return self.letters(ops.relu(self.last(panes[-1])))


def jasper():
    model = Jasper()
    model(np.zeros((1, 40, F), "f"))
    return model


def quartznet():
    inputs = keras.Input([None, F])
    x = ops.relu(ConvNorm(C, 11, 2, separable=True)(inputs))
    x = JasperBlock(9)([JasperBlock(7)([x])])
    x = keras.activations.relu(ConvNorm(C, 9, dilation=2, separable=True)(x))
    return keras.Model(inputs, ops.log_softmax(L.Conv1D(CLASSES, 1)(x)))


def citrinet():
    inputs = keras.Input([None, F])
    x = ops.relu(ConvNorm(C, 5, separable=True)(inputs))
    x = JasperBlock(7, excite=True)([JasperBlock(5, excite=True, stride=2)([x])])
    return keras.Model(inputs, L.Dense(CLASSES)(x))


def contextnet():
    x = inputs = keras.Input([None, F])
    for stride in (1, 2):
        y = L.Activation("swish")(ConvNorm(C, 5, stride, separable=True)(x))
        context = L.Dense(C // 4, "swish")(L.GlobalAveragePooling1D()(y))
        y = L.Multiply()([y, L.Dense(C, "sigmoid")(context)])
        x = ops.silu(L.Add()([y, ConvNorm(C, strides=stride)(x)]))
    return keras.Model(inputs, L.Dense(CLASSES)(x))


def matchboxnet():
    inputs = keras.Input([64, F])
    x = JasperBlock(13)([ops.relu(ConvNorm(C, 11, separable=True)(inputs))])
    x = ops.relu(ConvNorm(C)(ops.relu(ConvNorm(C, 9, dilation=2, separable=True)(x))))
    return keras.Model(inputs, L.Dense(CLASSES)(L.GlobalAveragePooling1D()(x)))


def glu_network():
    """Liptchinsky and others (2017), with each of the ways in which people write the gate."""
    inputs = keras.Input([None, F])
    x = ops.glu(L.Conv1D(2 * C, 5, 2, "causal")(inputs))
    value, gate = ops.split(L.Conv1D(2 * C, 3, padding="causal")(x), 2, axis=-1)
    y = L.Conv1D(2 * C, 3, padding="causal")(L.Dropout(0.2)(value * ops.sigmoid(gate)))
    x = (x + y[..., :C] * keras.activations.sigmoid(y[:, :, C:])) * 0.5**0.5
    return keras.Model(inputs, L.Dense(CLASSES)(x))


def wavenet():
    inputs, skips = keras.Input([None, F]), []
    x = L.Conv1D(C, 2, padding="causal")(inputs)
    for rate in (1, 2, 4):
        filtered, gate = (
            L.Conv1D(C, 2, padding="causal", dilation_rate=rate, activation=function)(x)
            for function in ("tanh", "sigmoid")
        )
        skips.append(L.Conv1D(C, 1)(L.Multiply()([filtered, gate])))
        x = L.Add()([x, skips[-1]])
    x = L.Conv1D(C, 1, activation="relu")(L.ReLU()(L.Add()(skips)))
    return keras.Model(inputs, L.Conv1D(CLASSES, 1)(x))


class TimeDepthSeparable(L.Layer):
    def __init__(self, channels):
        super().__init__()
        self.conv = L.Conv2D(channels, (5, 1), padding="same", activation="relu")
        self.wide, self.narrow = L.Dense(F * channels, "relu"), L.Dense(F * channels)
        self.norms = [L.LayerNormalization(axis=(2, 3)), L.GroupNormalization(1)]

    def call(self, x):
        x = self.norms[0](x + self.conv(x))
        batch, frames, width, channels = ops.shape(x)
        y = self.narrow(self.wide(ops.reshape(x, (batch, frames, width * channels))))
        return self.norms[1](x + ops.reshape(y, (batch, frames, width, channels)))


def tds():
    inputs = keras.Input([None, F])
    x = L.Conv2D(3, (5, 1), (2, 1), "same", activation="relu")(ops.expand_dims(inputs, -1))
    x = TimeDepthSeparable(3)(L.LayerNormalization(axis=(2, 3))(x))
    return keras.Model(inputs, L.Dense(CLASSES)(L.Reshape([-1, 3 * F])(x)))


class Positions(L.Layer):
    def __init__(self):
        super().__init__()
        angles = np.arange(300)[:, None] / 1e4 ** (np.arange(C) // 2 * 2 / C)
        table = np.where(np.arange(C) % 2, np.cos(angles), np.sin(angles))
        self.table = ops.convert_to_tensor(table[None], "float32")

    def call(self, x):
        return x + self.table[:, : ops.shape(x)[1]]


class ConformerBlock(L.Layer):
    def __init__(self):
        super().__init__()
        self.halves = [
            keras.Sequential([L.LayerNormalization(), L.Dense(2 * C, "swish"), L.Dense(C)])
            for _ in range(2)
        ]
        self.norms = [L.LayerNormalization() for _ in range(3)]
        self.attention = L.MultiHeadAttention(2, C // 2, dropout=0.1)
        self.widen = L.Conv1D(2 * C, 1)
        convolution = [L.DepthwiseConv1D(7, padding="same"), L.BatchNormalization()]
        self.convolve = keras.Sequential([*convolution, L.Activation("swish"), L.Conv1D(C, 1)])

    def call(self, x, training=False):
        x = x + 0.5 * self.halves[0](x)
        y = self.norms[0](x)
        x = x + self.attention(y, y, training=training)
        x = x + self.convolve(ops.glu(self.widen(self.norms[1](x))))
        return self.norms[2](x + 0.5 * self.halves[1](x))


def conformer():
    inputs = keras.Input([None, F])
    x = L.Conv2D(4, 3, 2, "same", activation="relu")(inputs[..., None])
    x = Positions()(L.Dense(C)(L.Reshape([-1, 4 * F // 2])(x)))
    return keras.Model(inputs, L.Dense(CLASSES)(ConformerBlock()(x)))


def bc_resnet():
    """Kim and others (2021), as [frequency, time], with sub-spectral norm in two bands."""
    inputs = keras.Input([F, 48, 1])
    x = L.ReLU()(L.BatchNormalization()(L.Conv2D(8, 5, (2, 1), "same")(inputs)))
    for stride in (2, 1):
        y = L.Conv2D(8, (3, 1), (stride, 1), "same", groups=8, use_bias=False)(x)
        y = ops.concatenate([L.BatchNormalization()(band) for band in ops.split(y, 2, 1)], 1)
        z = L.DepthwiseConv2D((1, 3), padding="same", dilation_rate=(1, 2))(ops.mean(y, 1, True))
        z = L.SpatialDropout2D(0.1)(L.Conv2D(8, 1)(ops.silu(L.BatchNormalization()(z))))
        x = ops.relu(y + z if stride > 1 else x + y + z)
    x = L.Conv2D(CLASSES, 1)(L.GlobalAveragePooling2D(keepdims=True)(L.DepthwiseConv2D(4)(x)))
    return keras.Model(inputs, ops.squeeze(x, (1, 2)))


def yamnet():
    inputs = keras.Input([24, F], name="patches")
    x = L.Conv2D(8, 3, 2, "same", use_bias=False)(L.Reshape([24, F, 1])(inputs))
    for conv in (L.DepthwiseConv2D(3, 2, "same"), L.Conv2D(C, 1), L.Identity()):
        x = conv(L.ReLU()(L.BatchNormalization(scale=False)(x)))
    embeddings = L.GlobalAveragePooling2D(name="embeddings")(x)
    scores = L.Dense(CLASSES, "sigmoid", name="scores")(embeddings)
    return keras.Model(inputs, [scores, embeddings])


def micro_wake_word():
    """MixedNet: depthwise kernels of several lengths side by side, all without padding."""
    inputs = keras.Input([60, F])
    x = L.Conv2D(C, (5, 1), (3, 1), use_bias=False, activation="relu")(ops.expand_dims(inputs, 2))
    for lengths in ([3, 5], [5, 7]):
        parts = zip(lengths, ops.split(x, [C // 2], axis=-1), strict=True)
        parts = [L.DepthwiseConv2D((taps, 1))(part) for taps, part in parts]
        x = L.Concatenate()([part[:, -parts[-1].shape[1] :] for part in parts])
        x = L.Activation("relu")(L.BatchNormalization()(L.Conv2D(C, 1, use_bias=False)(x)))
    weights = ops.concatenate([ops.mean(x, -1, True), ops.max(x, -1, True)], -1)
    x = x[:, 2:] * L.Conv2D(1, (3, 1), activation="sigmoid")(weights)
    return keras.Model(inputs, L.Dense(1, "sigmoid")(L.Flatten()(x)))


WITH_FLOAT = (tds, conformer)
FAMILY = (
    *(quartznet, jasper, citrinet, contextnet, glu_network, wavenet, *WITH_FLOAT),
    *(matchboxnet, bc_resnet, yamnet, micro_wake_word),
)
