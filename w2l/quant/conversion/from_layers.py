"""Read a model of hand-placed layers into a plan, so that it can take another recipe."""

from typing import Any

import keras
import tensorflow as tf

from w2l.quant.conversion.plan import Node, Plan
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.moves import Pad, Slice
from w2l.quant.lowering import moves
from w2l.quant.lowering.wiring import Stage, trace
from w2l.readers.source import refusal


def read_layers(model: keras.Layer, spec: tf.TensorSpec) -> Plan:
    """Its quantizers are left behind. Between its layers, it may pad and slice."""
    wiring = trace(model, spec)
    nodes = {wiring.inputs[0]: Node(None, "input", (), tuple(spec.shape))}
    for stage in wiring.stages:
        nodes[stage] = _node(stage, tuple(nodes[below] for below in stage.inputs))
    return Plan((nodes[wiring.inputs[0]],), (nodes[wiring.outputs[0]],))


def _node(stage: Stage, inputs: tuple[Node, ...]) -> Node:
    layer, op, shape = stage.layer, stage.output.op, tuple(stage.output.shape)
    if layer is not None and not isinstance(layer, FakeQuant):
        config: dict[str, Any] = layer.get_config()
        options = {k: v for k, v in config.items() if "_quant" not in k and k != "name"}
        weights = {name: value.numpy() for name, value in layer.stored.items()}
        return Node(type(layer), layer.name, inputs, shape, options, weights, (layer.name,))
    name = f"{inputs[0].name}_{op.type.lower()}"
    if op.type == "Pad":
        amounts = tf.get_static_value(op.inputs[1])[1:].tolist()
        return Node(Pad, name, inputs, shape, {"amounts": amounts})
    if op.type == "StridedSlice":
        parts = [[part.start, part.stop, part.step] for part in moves.slices_of(op)[1:]]
        return Node(Slice, name, inputs, shape, {"parts": parts})
    if layer is None and op.type not in ("Identity", "IdentityN", "StopGradient"):
        raise refusal([f"{moves.layer_of(op)} ({op.type})"])
    return inputs[0]
