"""Layers with a kernel and a bias, which all become a convolution in the file."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import ops, spelling
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor, floats
from w2l.quant.grids.grid import to_steps
from w2l.quant.layers.base import OneInputLayer, Position
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.penalties import Unfolded

MAX_BIAS_STEPS = 2.0**22  # leaves room for the products below 2**24, where float32 sums are exact


class WeightedLayer(OneInputLayer):
    """Sums of products with a kernel, plus a bias. Subclasses say which products.

    With `reversible`, it remembers what `correct` changed for the sake of rounding, and undoes
    that while its weights' quantizer is off.
    """

    takes_activation = True
    groups = 1

    def __init__(
        self,
        *,
        weight_quant: FakeQuant | None = None,
        use_bias: bool = True,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        reversible: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (weight_quant is None) != self.in_float:
            raise ValueError(f"{self.name}: give it all its quantizers, or none to run in float")
        self.weight_quant: Any = weight_quant
        self.use_bias, self.reversible = use_bias, reversible
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        if weight_quant:
            weight_quant.narrow = True

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def geometry(self, channels: int) -> tuple[Window, bool]:
        """The convolution that `products` is, and whether it is depthwise."""
        raise InputError(f"{self.name} cannot be exported; give {type(self).__name__} a `geometry`")

    def as_image(self, x: tf.Tensor) -> tf.Tensor:
        """The input as that convolution reads it: [batch, height, width, channels]."""
        return x if x.shape.rank == 4 else tf.reshape(x, [1, 1, -1, x.shape[-1]])

    def group_count(self, channels: int) -> int:
        return channels if self.geometry(channels)[1] else self.groups

    def add_grouped_kernel(self, channels: int, filters: int) -> None:
        groups = self.group_count(channels)
        if channels % groups or filters % groups:
            raise ValueError(f"{self.name}: filters and channels must be multiples of {groups}")
        taps = math.prod(self.geometry(channels)[0].size)
        self.add_kernel_and_bias(taps * channels // groups, filters)

    def add_kernel_and_bias(self, fan_in: int, channels: int, trainable: bool = True) -> None:
        """The kernel is kept as a matrix, the form that optimizers such as Muon work on."""
        shape = (fan_in, channels)
        # He's variance keeps a deep ReLU stack alive without batch norm.
        spread = ((2 if self.activation else 1) / fan_in) ** 0.5
        self.kernel = self.add_weight(
            name="kernel",
            shape=shape,
            initializer=keras.initializers.RandomNormal(stddev=spread),
            regularizer=self._penalty("kernel"),
            constraint=self.kernel_constraint,
            trainable=trainable,
            aggregation="only_first_replica",  # Muon's weight decay assigns from every replica
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(channels,),
            initializer="zeros",
            regularizer=self._penalty("bias"),
            constraint=self.bias_constraint,
            trainable=trainable and self.use_bias,
        )
        if self.reversible:
            self.kernel_undo, self.bias_undo = (
                self.add_weight(each.shape, "zeros", trainable=False, name=f"{name}_undo")
                for name, each in self.stored.items()
            )
        if not self.in_float:
            self.weight_quant.build(shape)
            self.weight_quant.least_scale = self._scale_that_fits_the_bias
            self.output_quant.build((None, channels))

    @property
    def stored(self) -> dict[str, keras.Variable]:
        return {"kernel": self.kernel, "bias": self.bias}

    @property
    def is_constrained(self) -> bool:
        """Then its weights are to stay the user's, and are neither rescaled nor corrected."""
        return bool(self.kernel_constraint or self.bias_constraint)

    def original(self, name: str) -> tf.Tensor:
        """The kernel or the bias without what `correct` changed."""
        value = self.stored[name].value
        return value + getattr(self, f"{name}_undo") if self.reversible else value

    def correct(self, kernel: Any, bias: Any) -> None:
        """Take weights that give the float layer's output more nearly, once they are rounded."""
        for name, value in (("kernel", kernel), ("bias", bias)) if not self.is_constrained else ():
            if self.reversible:
                getattr(self, f"{name}_undo").assign(self.original(name) - value)
            self.stored[name].assign(value)

    def _penalty(self, name: str) -> Callable[[tf.Tensor], tf.Tensor] | None:
        if getattr(self, f"{name}_regularizer") is None:
            return None
        return lambda _: getattr(self, f"{name}_regularizer")(self.original(name))

    def by_input(self, channels: int) -> np.ndarray:
        """The kernel as [taps, input channels, the filters that read each]."""
        groups, kernel = self.group_count(channels), self.kernel.numpy()
        parts = kernel.reshape(-1, channels // groups, groups, kernel.shape[1] // groups)
        return parts.swapaxes(1, 2).reshape(len(parts), channels, -1)

    def for_each_weight(self, by_input: np.ndarray) -> np.ndarray:
        """In the kernel's shape, the value for the input channel that each weight reads."""
        (rows, filters), groups = self.kernel.shape, self.group_count(len(by_input))
        block = by_input.reshape(groups, -1).T.repeat(filters // groups, axis=1)
        return np.tile(block, [rows // len(block), 1])

    def rescale(self, inputs: np.ndarray | None = None, outputs: np.ndarray | None = None) -> None:
        """Multiply the weights that read each input channel, and that write each output channel."""
        on_bias = np.ones(self.kernel.shape[1], np.float32) if outputs is None else outputs
        on_kernel = on_bias if inputs is None else self.for_each_weight(inputs) * on_bias
        for name, factor in (("kernel", on_kernel), ("bias", on_bias)):
            self.stored[name].assign(self.stored[name] * factor)
            if self.reversible:
                undo, penalty = (getattr(self, f"{name}_{x}") for x in ("undo", "regularizer"))
                undo.assign(undo * factor)
                setattr(self, f"{name}_regularizer", Unfolded.after(penalty, factor))

    def _scale_that_fits_the_bias(self) -> tf.Tensor:
        """A bias is counted in steps of input scale x weight scale, so tiny weights, as folding
        batch norm can give, would leave it no room."""
        return tf.abs(self.bias.value) / (self.input_quants[0].grid.scale * MAX_BIAS_STEPS)

    def forward_with_weights(
        self, inputs: tf.Tensor, training: bool, typical: Callable[[], tf.Tensor]
    ) -> tuple[tf.Tensor, Position | None]:
        rounds = not self.in_float and self.weight_quant.mode is not Mode.FLOAT
        kernel, bias = (v.value if rounds else self.original(n) for n, v in self.stored.items())
        if not self.in_float:
            kernel = self.weight_quant(kernel, training=training, typical=typical)
        if not self.is_integer():
            return self.products(inputs, kernel) + bias, None

        # The scales cancel out here. Their gradients come through `inputs` and `kernel`.
        input_scale, weight_scale = self.input_quants[0].grid.scale, self.weight_quant.grid.scale
        sum_scale = input_scale * weight_scale
        # Whole numbers add up exactly in float32, in any order, while they stay under 2**24.
        sums = self.products(to_steps(inputs, input_scale), to_steps(kernel, weight_scale))
        sums += to_steps(bias, sum_scale)
        return sums * sum_scale, lambda grid: sums * (sum_scale / grid.scale)  # in XNNPACK's order

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        (x,) = inputs
        window, depthwise = self.geometry(x.shape[-1])
        kernel = self._kernel_record(window, depthwise)
        bias = floats(f"{self.name}.bias", self.bias.numpy())
        if not self.in_float:
            scale, real = x.scale * kernel.scale, bias.data
            bias = bias.but(scale=scale, dtype="int32", data=np.rint(real / scale), real=real)
        return self.with_activation(
            lambda output, fused: ops.convolve(x, kernel, bias, output, window, depthwise, fused)
        )

    def _kernel_record(self, window: Window, depthwise: bool) -> Tensor:
        arranged = functools.partial(spelling.arranged, window=window, depthwise=depthwise)
        if self.in_float:
            return floats(f"{self.name}.weights", arranged(self.kernel.numpy()))
        quantizer, grid = self.weight_quant, self.weight_quant.grid
        steps = grid.clamp(tf.round(grid.position(self.kernel.value)))
        steps = arranged(steps.numpy().astype(np.int16))
        record = quantizer.tensor(steps.shape).but(real=arranged(self.kernel.numpy()))
        if quantizer.per_channel:  # symmetric, so TFLite stores the signed steps themselves
            dtype = f"int{quantizer.bits}"
            return record.but(data=steps, zero_point=0, dtype=dtype, axis=3 if depthwise else 0)
        return record.but(data=steps + record.zero_point)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        optional |= {"use_bias": True, "reversible": False}
        optional |= {"kernel_regularizer": None, "bias_regularizer": None}
        optional |= {"kernel_constraint": None, "bias_constraint": None}
        return super().config_with("activation", "weight_quant", *names, **optional)
