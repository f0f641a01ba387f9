"""What the quantized layers share.

Each does the arithmetic of a TFLite integer kernel in float32 (`forward`), and can describe itself
as that kernel's record in the file (`lower`). Each is handed its quantizers, so a model's code
shows where every range sits. A "step" here is the spacing of a grid.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph.records import Op, Tensor
from w2l.quant.grids import ranges
from w2l.quant.grids.grid import Grid
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import BEING_REBUILT, FakeQuant, Mode

Shape = tuple[int | None, ...]
Position = Callable[[Grid], tf.Tensor]  # where a kernel puts its result on a grid, before rounding


class QuantLayer(keras.layers.Layer):
    """One integer op of the exported file: inputs on known grids, and a grid for its output.

    `activation` is None, "relu" or "relu6". With "relu", `max_value` clips it anywhere.
    """

    def __init__(
        self,
        input_quants: Sequence[FakeQuant],
        output_quant: FakeQuant,
        activation: str | None,
        max_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # 16-bit floats cannot hold the sums
        if activation not in (None, "relu", "relu6"):
            raise ValueError(
                f"{self.name}: activation must be 'relu', 'relu6' or None, not {activation!r}; "
                "follow the layer with QuantLeakyReLU or Softmax for those"
            )
        # The layer below owns these. Behind a function, Keras does not take them for this one's.
        referred = list(input_quants)
        self._refer = lambda: referred
        self.output_quant = output_quant
        self.activation = activation and "relu"
        self.max_value = 6.0 if activation == "relu6" else max_value

    @property
    def input_quants(self) -> list[FakeQuant]:
        return self._refer()

    def forward(self, inputs: Any) -> tuple[tf.Tensor, Position | None]:
        """The real result, and while `is_integer`, where the integer kernel puts it."""
        raise NotImplementedError

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        """The ops that compute this layer in the file. The last one gives its output."""
        raise InputError(f"{self.name} cannot be exported; give {type(self).__name__} a `lower`")

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        for x, quantizer in zip(tf.nest.flatten(inputs), self.input_quants, strict=False):
            self.check_wiring(str(getattr(x, "quantizer_name", quantizer.name)), quantizer)
        y = super().__call__(inputs, *args, **kwargs)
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
        pairs = list(zip(tf.nest.flatten(inputs), self.input_quants, strict=True))

        def typical() -> tf.Tensor:
            return tf.reduce_any([ranges.varies(x) & quant.has_range() for x, quant in pairs])

        y, position = self.forward_with_weights(inputs, bool(training), typical)
        if position and self.activation:
            position = self._activated(position)
        y = self.output_quant(
            self.activate(y), training=training, valid=valid, position=position, typical=typical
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

    def with_activation(self, make: Callable[[Tensor, str], Op]) -> list[Op]:
        """`make` takes the output and the name of the activation that TFLite fuses into an op."""
        output = self.output_quant.tensor()
        if not self.activation or self.max_value in (None, 6):
            fused = "RELU6" if self.max_value else "RELU" if self.activation else "NONE"
            return [make(output, fused)]
        op = make(output.but(name=f"{output.name}.unclipped"), "RELU")
        cap = np.array([self.max_value], np.float32)
        code = np.minimum(np.rint(cap / output.scale) + output.zero_point, 255)
        limit = output.but(name=f"{output.name}.limit", shape=(1,), data=code, real=cap)
        return [op, Op("MINIMUM", (op.output, limit), op.output.but(name=output.name))]

    def is_integer(self) -> bool:
        """False while any of its tensors is off its grid, as in a float warm-up."""
        involved = [*self.input_quants, self.output_quant, getattr(self, "weight_quant", None)]
        return all(q.mode in (Mode.QUANTIZE, Mode.CALIBRATE) for q in involved if q)

    def build(self, input_shape: Any) -> None:
        self.output_quant.build((None, 1))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return tuple(input_shape)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        """A config with these attributes. Optional ones are left out at the default given here."""
        optional |= {"max_value": None}
        changed = [name for name, default in optional.items() if getattr(self, name) != default]
        values = {name: getattr(self, name) for name in (*names, *changed)}
        return keras.layers.Layer.get_config(self) | values | {"output_quant": self.output_quant}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QuantLayer":
        def rebuilt(key: str, value: Any) -> Any:
            if key == "input_quants":
                return [rebuilt("input_quant", item) for item in value]
            if not key.endswith("_quant"):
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
        input_quant: FakeQuant,
        output_quant: FakeQuant,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__([input_quant], output_quant, activation, **kwargs)

    def config_with(self, *names: str, **optional: Any) -> dict[str, Any]:
        return super().config_with(*names, **optional) | {"input_quant": self.input_quants[0]}
