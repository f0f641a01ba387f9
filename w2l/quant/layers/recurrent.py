"""The loop of an LSTM, a GRU or a plain RNN. Its kernel is rounded, and its state is float."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph.cells import GATES
from w2l.graph.draft import unscaled
from w2l.graph.dynamic import Codes, DynamicSpeller
from w2l.graph.records import Op, Origin, Tensor, floats
from w2l.quant.layers import float_functions
from w2l.quant.layers.base import QuantLayer, Shape
from w2l.quant.layers.fake_quant import FakeQuant, Mode


@keras.saving.register_keras_serializable("w2l")
class FloatRecurrent(QuantLayer):
    """From a dense layer's sums [batch, time, gates x units] to the state after each frame.

    A second input is the first state. `w2l/graph/cells.py` has the cells.
    """

    has_integer_kernel = False

    def __init__(
        self,
        cell: str,
        function: str = "tanh",
        gate: str = "sigmoid",
        weight_quant: FakeQuant | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cell, self.function, self.gate, self.weight_quant = cell, function, gate, weight_quant

    @property
    def _how(self) -> dict[str, str]:
        return {"cell": self.cell, "activation": self.function, "gate": self.gate}

    @property
    def _rounds(self) -> bool:
        return bool(self.weight_quant and self.weight_quant.mode is not Mode.FLOAT)

    def build(self, input_shape: Any) -> None:
        sums, size = _first(input_shape)[-1], self.compute_output_shape(input_shape)[-1]
        shape = sums // len(GATES[self.cell]), sums
        self.kernel = self.add_weight(
            shape, "zeros", name="kernel", aggregation="only_first_replica"
        )
        self.bias = self.add_weight((sums,), "zeros", name="bias")
        self.start = self.add_weight((1, size), "zeros", name="start", trainable=False)
        # What rounding the kernel with care has changed, to undo while its quantizer is off.
        self.undo = self.add_weight(shape, "zeros", name="undo", trainable=False)
        if self.weight_quant:
            self.weight_quant.build(shape)

    @property
    def stored(self) -> dict[str, keras.Variable]:
        return {"kernel": self.kernel, "bias": self.bias, "start": self.start}

    def forward_with_weights(self, inputs: Any, training: bool, typical: Any) -> Any:
        sums, state = [*tf.nest.flatten(inputs), self.start.value][:2]
        kernel = self.kernel.value if self._rounds else self.kernel + self.undo
        if self.weight_quant:
            kernel = self.weight_quant(kernel, training=training)
        given = sums[:, None], state[:, None], kernel, 1.0, self.bias.value
        return float_functions.recurrent(*given, rounds=self._rounds, **self._how)[:, 0], None

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        kernel: Any = (self.kernel + self.undo).numpy()
        if (quantizer := self.weight_quant) and self._rounds:
            if quantizer.bits not in (2, 4, 8):
                raise InputError(f"{quantizer.name} has {quantizer.bits} bits; give it 8, 4 or 2")
            grid = quantizer.grid
            codes = grid.clamp(tf.round(grid.position(self.kernel.value))).numpy().astype(np.int8)
            kernel = Codes(codes, grid.scale.numpy(), None, quantizer.bits)
        speller = DynamicSpeller([], self.name)
        sums, state = [*inputs, floats("start", self.start)][:2]
        given = (
            speller.reshaped(sums, (1, *sums.shape[-2:])),
            speller.reshaped(state, self.start.shape),
        )
        shape = (1, sums.shape[-2], self.start.shape[-1])
        options = {"kernel": kernel, **unscaled(kernel), "bias": self.bias.numpy(), **self._how}
        op = Op("recurrent", given, sums.but(shape=shape), options, origin=Origin(self.name))
        speller.reshaped(speller.spell(op, given), (1, *shape))
        return list(speller.made_by.values())

    def compute_output_shape(self, input_shape: Any) -> Shape:
        *outer, sums = _first(input_shape)
        return (*outer, sums // len(GATES[self.cell]) * (1 + (self.cell == "lstm")))

    def get_config(self) -> dict[str, Any]:
        return self.config_with("cell", "function", "gate", "weight_quant")


def _first(shapes: Any) -> Any:
    return shapes[0] if isinstance(shapes[0], list | tuple) else shapes
