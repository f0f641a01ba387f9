"""What the quantized layers share.

Each does the arithmetic of a TFLite integer kernel in float32 (`forward`), and can describe itself
as that kernel's record in the file (`lower`). Each is handed its quantizers, so a model's code
shows where every range sits. A "step" here is the spacing of a grid.

A layer that is handed no quantizers computes in float, in training and in the file.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.records import Op, Tensor
from w2l.quant.grids import ranges
from w2l.quant.grids.grid import Grid
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import BEING_REBUILT, FakeQuant, Mode

Shape = tuple[int | None, ...]
Position = Callable[[Grid], tf.Tensor]  # where a kernel puts its result on a grid, before rounding


class QuantLayer(keras.layers.Layer):
    """One op of the exported file: inputs on known grids, and a grid for its output.

    `activation` is None, "relu" or "relu6". With "relu", `max_value` clips it anywhere.
    """

    has_integer_kernel: ClassVar[bool] = True
    takes_activation: ClassVar[bool] = False  # its kernel can do a ReLU as well
    fixed_range: ClassVar[tuple[float, float] | None] = None  # the output range that TFLite wants
    scale_ratios: ClassVar[tuple[float, float]] = (0.0, math.inf)  # input to output, in its kernel

    def __init__(
        self,
        input_quants: Sequence[FakeQuant] = (),
        output_quant: FakeQuant | None = None,
        activation: str | None = None,
        max_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # 16-bit floats cannot hold the sums
        if activation not in (None, "relu", "relu6"):
            raise ValueError(
                f"{self.name}: activation must be 'relu', 'relu6' or None, not {activation!r}; "
                "follow the layer with one such as QuantLeakyReLU or QuantSwish"
            )
        if bool(input_quants) != bool(output_quant):
            raise ValueError(f"{self.name}: give it all its quantizers, or none to run in float")
        if output_quant and not self.has_integer_kernel:
            raise ValueError(f"{self.name} runs only in float; follow it with a FakeQuant")
        # The layer below owns these. Behind a function, Keras does not take them for this one's.
        referred = list(input_quants)
        self._refer = lambda: referred
        self.output_quant: Any = output_quant
        self.activation = activation and "relu"
        self.max_value = 6.0 if activation == "relu6" else max_value

    @property
    def input_quants(self) -> list[FakeQuant]:
        return self._refer()

    @property
    def in_float(self) -> bool:
        return self.output_quant is None

    @classmethod
    def standard_output(cls, name: str | None = None) -> FakeQuant:
        """The quantizer for its `fixed_range`, the one grid on which every runtime is right."""
        return FakeQuant(rule="frozen", initial_range=cls.fixed_range, name=name)

    @property
    def stored(self) -> dict[str, keras.Variable]:
        """Its weights by name, as a float model has them."""
        return {}

    def forward(self, inputs: Any) -> tuple[tf.Tensor, Position | None]:
        """The real result, and while `is_integer`, where the integer kernel puts it."""
        raise NotImplementedError

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        """The ops that compute this layer in the file. The last one gives its output."""
        raise InputError(f"{self.name} cannot be exported; give {type(self).__name__} a `lower`")

    def inputs_that_scale(self) -> Sequence[int]:
        """A positive factor on a channel of all these inputs comes out as the same factor."""
        return ()

    def what_matters(self, x: np.ndarray) -> np.ndarray:
        """An input without the extremes that cannot change the output, and so need no codes."""
        return x

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        for x, quantizer in zip(tf.nest.flatten(inputs), self.input_quants, strict=False):
            self.check_wiring(str(getattr(x, "quantizer_name", quantizer.name)), quantizer)
        y = super().__call__(inputs, *args, **kwargs)
        if not self.in_float:
            y = tf.identity(y) if y is inputs else y  # the input keeps its own name
            y.quantizer_name = self.output_quant.name
        return y

    def check_wiring(self, actual: str, given: FakeQuant) -> None:
        if actual != given.name:
            raise InputError(
                f"{self.name} was given {given.name} as an input_quant, but that input comes from "
                f"{actual}; pass the quantizer of the tensor that it is called on, and use each "
                "layer on one grid only"
            )

    def call(
        self, inputs: Any, training: bool | None = False, valid: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`valid` [batch, time] is False on the output frames that are padding."""
        if not all(quantizer.built for quantizer in self.input_quants):
            raise InputError(
                f"the input of {self.name} has no range, since its input_quant was never called; "
                "pass the tensor through that FakeQuant first"
            )

        def typical() -> tf.Tensor:
            pairs = zip(tf.nest.flatten(inputs), self.input_quants, strict=True)
            return tf.reduce_any([ranges.varies(x) & quant.has_range() for x, quant in pairs])

        y, position = self.forward_with_weights(inputs, bool(training), typical)
        if position and self.activation:
            position = self._activated(position)
        y = self.activate(y)
        if not self.in_float:
            y = self.output_quant(
                y, training=training, valid=valid, position=position, typical=typical
            )
        return tracing.record(self, inputs, y)

    def forward_with_weights(
        self, inputs: Any, training: bool, typical: Callable[[], tf.Tensor]
    ) -> tuple[tf.Tensor, Position | None]:
        return self.forward(inputs)

    def activate(self, x: tf.Tensor, scale: tf.Tensor | float = 1.0) -> tf.Tensor:
        """`scale` is the size of a step, where `x` is counted in steps."""
        if not self.activation:
            return x
        x = tf.nn.relu(x)
        return x if self.max_value is None else tf.minimum(x, self.max_value / scale)

    def _activated(self, position: Position) -> Position:
        return lambda grid: self.activate(position(grid), grid.scale)

    def scale_for_kernel(self, scale: Any, output_scale: Any) -> tf.Tensor:
        """An input's scale, moved to within `scale_ratios` of the output's.

        Beyond them, the input is too faint to move the output by a step, or the output is
        nearly dead. The kernel is then told this scale, in training and in the file alike.
        """
        low, high = self.scale_ratios
        return tf.clip_by_value(scale, output_scale * low * 1.001, output_scale * high * 0.999)

    def within_ratios(self, x: Tensor, output_scale: Any) -> tuple[list[Op], Tensor]:
        """`x` under that scale, after the op that relabels it if it needs one."""
        scale = None if x.is_float else self.scale_for_kernel(x.scale, output_scale).numpy()
        if scale == x.scale:
            return [], x
        if x.data is not None:
            return [], x.but(scale=scale, capped=True)
        op = ops.relabel(x, f"{self.name}.limited.{x.name}", scale)
        return [op], op.output

    def output_record(self) -> Tensor:
        """Its op fills in the shape."""
        if self.in_float:
            return Tensor(self.name, (), dtype="float32")
        return self.output_quant.tensor()

    def with_activation(self, make: Callable[[Tensor, str], Op]) -> list[Op]:
        """`make` takes the output and the name of the activation that TFLite fuses into an op."""
        output = self.output_record()
        if not self.activation or self.max_value in (None, 6):
            fused = "RELU6" if self.max_value else "RELU" if self.activation else "NONE"
            return [make(output, fused)]
        op = make(output.but(name=f"{output.name}.unclipped"), "RELU")
        code = cap = np.array([self.max_value], np.float32)
        if not self.in_float:
            code = np.minimum(np.rint(cap / output.scale) + output.zero_point, 255)
        limit = output.but(name=f"{output.name}.limit", shape=(1,), data=code, real=cap)
        return [op, Op(kernels.MINIMUM, (op.output, limit), op.output.but(name=output.name))]

    def is_integer(self) -> bool:
        """False while any of its tensors is off its grid, as in a float warm-up."""
        involved = [*self.input_quants, self.output_quant, getattr(self, "weight_quant", None)]
        rounding = (q.mode in (Mode.QUANTIZE, Mode.CALIBRATE) for q in involved if q)
        return not self.in_float and all(rounding)

    def build(self, input_shape: Any) -> None:
        if self.output_quant:
            self.output_quant.build((None, 1))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return tuple(input_shape)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        """A config with these attributes. Optional ones are left out at the default given here."""
        if global_state.get_global_attribute("use_legacy_config"):  # set while Keras writes .h5
            raise InputError("an .h5 file cannot hold layers that share quantizers; use .keras")
        optional |= {"max_value": None}
        changed = [name for name, default in optional.items() if getattr(self, name) != default]
        values = {name: getattr(self, name) for name in (*names, *changed)}
        return keras.layers.Layer.get_config(self) | values | {"output_quant": self.output_quant}

    def get_config(self) -> dict[str, Any]:
        return self.config_with("input_quants", activation=None)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QuantLayer":
        def rebuilt(key: str, value: Any) -> Any:
            if key == "input_quants":
                return [rebuilt("input_quant", item) for item in value]
            if value is None or not key.endswith("_quant"):
                return value
            live = isinstance(value, FakeQuant)  # as `get_config` gives it, not as a file does
            if key == "input_quant":
                below = BEING_REBUILT.get(value.name if live else value["config"]["name"])
                if below or live:
                    return below or value
            if live:
                return FakeQuant.from_config(value.get_config())
            return keras.saving.deserialize_keras_object(value)

        return cls(**{key: rebuilt(key, value) for key, value in config.items()})


class OneInputLayer(QuantLayer):
    def __init__(
        self,
        *,
        input_quant: FakeQuant | None = None,
        output_quant: FakeQuant | None = None,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__([input_quant] if input_quant else [], output_quant, activation, **kwargs)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        below = None if self.in_float else self.input_quants[0]
        return super().config_with(*names, **optional) | {"input_quant": below}

    def get_config(self) -> dict[str, Any]:
        return self.config_with()


def every_op(kind: type[QuantLayer] = QuantLayer) -> list[type[QuantLayer]]:
    """All the layer classes there are, a user's own included."""
    return [each for sub in kind.__subclasses__() for each in (sub, *every_op(sub))]
