"""Layers with a kernel and a bias, which all become a convolution in the file."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import ops
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor
from w2l.quant.grids.grid import to_steps
from w2l.quant.layers.base import OneInputLayer, Position
from w2l.quant.layers.fake_quant import FakeQuant

MAX_BIAS_STEPS = 2.0**22  # leaves room for the products below 2**24, where float32 sums are exact


class WeightedLayer(OneInputLayer):
    """Sums of products with a kernel, plus a bias. Subclasses say which products."""

    def __init__(
        self,
        *,
        weight_quant: FakeQuant,
        use_bias: bool = True,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.weight_quant = weight_quant
        self.use_bias = use_bias
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        weight_quant.narrow = True

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def geometry(self, channels: int) -> tuple[Window, bool]:
        """The convolution that `products` is, and whether it is depthwise.

        Unless a subclass says so itself, this reads it from the TensorFlow op that it calls.
        """
        specs = tf.TensorSpec([1, None, None, channels]), tf.TensorSpec(self.kernel.shape)
        graph = tf.function(self.products, autograph=False).get_concrete_function(*specs).graph
        for op in graph.get_operations():
            if op.type in ("Conv2D", "DepthwiseConv2dNative"):
                strides, dilation = (tuple(op.get_attr(k)[1:3]) for k in ("strides", "dilations"))
                size, padding = tuple(op.inputs[1].shape[:2]), op.get_attr("padding").decode()
                return Window(size, strides, padding, dilation), op.type != "Conv2D"
        raise InputError(f"{self.name} cannot be exported; give {type(self).__name__} a `geometry`")

    def add_kernel_and_bias(self, fan_in: int, channels: int, trainable: bool = True) -> None:
        """The kernel is kept as a matrix, the form that optimizers such as Muon work on."""
        shape = (fan_in, channels)
        # He's variance keeps a deep ReLU stack alive without batch norm.
        spread = ((2 if self.activation else 1) / fan_in) ** 0.5
        self.kernel = self.add_weight(
            name="kernel",
            shape=shape,
            initializer=keras.initializers.RandomNormal(stddev=spread),
            regularizer=self.kernel_regularizer,
            trainable=trainable,
            aggregation="only_first_replica",  # Muon's weight decay assigns from every replica
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(channels,),
            initializer="zeros",
            regularizer=self.bias_regularizer,
            trainable=trainable and self.use_bias,
        )
        self.weight_quant.build(shape)
        self.weight_quant.least_scale = self._scale_that_fits_the_bias
        self.output_quant.build((None, channels))

    def _scale_that_fits_the_bias(self) -> tf.Tensor:
        """A bias is counted in steps of input scale x weight scale, so tiny weights, as folding
        batch norm can give, would leave it no room."""
        return tf.abs(self.bias.value) / (self.input_quants[0].grid.scale * MAX_BIAS_STEPS)

    def forward_with_weights(
        self, inputs: tf.Tensor, training: bool, typical: Callable[[], tf.Tensor]
    ) -> tuple[tf.Tensor, Position | None]:
        kernel = self.weight_quant(self.kernel.value, training=training, typical=typical)
        if not self.is_integer():
            return self.products(inputs, kernel) + self.bias, None

        # The scales cancel out here. Their gradients come through `inputs` and `kernel`.
        input_scale, weight_scale = self.input_quants[0].grid.scale, self.weight_quant.grid.scale
        sum_scale = input_scale * weight_scale
        # Whole numbers add up exactly in float32, in any order, while they stay under 2**24.
        sums = self.products(to_steps(inputs, input_scale), to_steps(kernel, weight_scale))
        sums += to_steps(self.bias.value, sum_scale)
        return sums * sum_scale, lambda grid: sums * (sum_scale / grid.scale)  # in XNNPACK's order

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        (x,) = inputs
        window, depthwise = self.geometry(x.shape[-1])
        kernel = self._kernel_record(window, depthwise)
        sum_scale, real = x.scale * kernel.scale, self.bias.numpy()
        steps = np.rint(real / sum_scale)
        bias = Tensor(f"{self.name}.bias", real.shape, sum_scale, 0, "int32", data=steps, real=real)
        return self.with_activation(
            lambda output, fused: ops.convolve(x, kernel, bias, output, window, depthwise, fused)
        )

    def _kernel_record(self, window: Window, depthwise: bool) -> Tensor:
        def arranged(matrix: np.ndarray) -> np.ndarray:
            kernel = matrix.reshape(*window.size, -1, matrix.shape[1])
            return kernel.transpose((2, 0, 1, 3) if depthwise else (3, 0, 1, 2))

        quantizer, grid = self.weight_quant, self.weight_quant.grid
        steps = arranged(grid.clamp(tf.round(grid.position(self.kernel.value))).numpy())
        record = quantizer.tensor(steps.shape).but(real=arranged(self.kernel.numpy()))
        if quantizer.per_channel:  # symmetric, so TFLite stores the signed steps themselves
            dtype = f"int{quantizer.bits}"
            return record.but(data=steps, zero_point=0, dtype=dtype, axis=3 if depthwise else 0)
        return record.but(data=steps + record.zero_point)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        optional |= {"use_bias": True, "kernel_regularizer": None, "bias_regularizer": None}
        return super().config_with("activation", "weight_quant", *names, **optional)

    def get_config(self) -> dict[str, Any]:
        return self.config_with()
