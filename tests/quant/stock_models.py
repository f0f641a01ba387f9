"""Stock Keras models that know nothing of w2l."""

import keras
import numpy as np
from keras import layers as L
from keras import ops


def as_if_trained(model, seed=0):
    """Fresh biases and batch norms are zeros and ones, which would hide mistakes."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("bias", "beta", "moving_mean"):
            weight.assign(rng.normal(0, 0.2, weight.shape))
        elif weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))
    return model


def random_model(seed):
    rng = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    rank = 1 + seed % 2

    def pick(*options):
        return options[rng.integers(len(options))]

    def layer(name, *args, **options):
        return getattr(L, f"{name}{rank}D")(*args, **options)

    def convolution(x, keep_shape=False):
        name = pick("Conv", "DepthwiseConv", "SeparableConv")
        roomy = min(size or 9 for size in x.shape[1:-1]) > 6 and not keep_shape
        paddings = ["same"] + ["valid"] * roomy + ["causal"] * (rank == 1 and name == "Conv")
        options = pick({}, {"dilation_rate": 2}, {"strides": 2} if roomy else {})
        options |= {"kernel_size": pick(1, 2, 3), "padding": pick(*paddings)}
        if name != "DepthwiseConv":
            options["filters"] = x.shape[-1] if keep_shape else pick(3, 8)
        if name != "Conv" and not keep_shape:
            options["depth_multiplier"] = pick(1, 2)
        activation = pick(None, None, "relu", "relu6", "leaky_relu")
        return layer(name, use_bias=pick(True, False), activation=activation, **options)(x)

    def nested(x):
        inner = keras.Input(x.shape[1:])
        tail = keras.Sequential([L.Dense(5), L.BatchNormalization(), L.ReLU(1.5)])
        return keras.Model(inner, tail(convolution(inner)))(x)

    def pool(x):
        if min(size or 9 for size in x.shape[1:-1]) < 7:
            return layer("ZeroPadding", 2)(x)
        name = pick("MaxPooling", "AveragePooling")
        return layer(name, pick(2, 3), pick(1, 2), pick("valid", "same"))(x)

    blocks = [
        convolution,
        lambda x: L.ReLU()(L.BatchNormalization()(convolution(x))),
        lambda x: L.LeakyReLU(pick(0.1, 0.3))(convolution(x)),
        lambda x: L.Activation("relu6")(L.Add()([x, convolution(x, True), convolution(x, True)])),
        lambda x: L.Concatenate()([convolution(x, True), L.ReLU(0.7)(x)]),
        lambda x: L.BatchNormalization(scale=False)(L.Dropout(0.3)(x)),
        lambda x: layer("Cropping", 1)(layer("ZeroPadding", pick(1, 2))(x)),
        lambda x: L.Rescaling(0.5, -0.25)(x),
        nested,
        pool,
        pool,
    ]
    gated = [
        lambda x: x * L.Dense(x.shape[-1], "sigmoid")(layer("GlobalMaxPooling", keepdims=True)(x)),
        lambda x: L.Activation(pick("swish", "gelu", "hard_swish", "tanh"))(convolution(x)),
        lambda x: ops.glu(L.Dense(6)(x)),
        lambda x: 1.5 - L.Subtract()([x, convolution(x, True)]) / 2,
        lambda x: x - ops.mean(x, pick(1, -1), keepdims=True) / 2 + ops.max(x, -1, keepdims=True),
        lambda x: layer("Conv", 4, 2, groups=2, padding="same")(L.Dense(6)(x)),
        lambda x: getattr(L, f"Conv{rank}DTranspose")(3, pick(2, 3), 2, pick("same", "valid"))(x),
        lambda x: layer("UpSampling", 2)(x)[:, 1:],
        lambda x: ops.concatenate(ops.split(L.Dense(4)(x), [1], -1)[::-1], -1),
        lambda x: pick(L.LayerNormalization(), L.GroupNormalization(1))(L.Dense(5)(x)),
    ]
    free = rank == 1 and seed % 4 == 0
    x = inputs = keras.Input([None, 4] if free else [40, 4] if rank == 1 else [14, 11, 3])
    x = convolution(x)
    for _ in range(4):
        x = pick(*pick(blocks, gated))(x)
    heads = [layer("GlobalAveragePooling"), layer("GlobalMaxPooling"), L.Reshape([-1, x.shape[-1]])]
    x = pick(*heads, *[L.Flatten()] * (not free))(x)
    model = keras.Model(inputs, L.Dense(6, activation=pick(None, None, "softmax"))(x))
    shapes = [(n, 4) for n in (70, 97, 130)] if free else [inputs.shape[1:]] * 3
    return as_if_trained(model, seed), [rng.normal(size=s).astype("f") for s in shapes]
