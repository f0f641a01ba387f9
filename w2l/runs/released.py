"""What a run of an earlier release meant, where today's settings would say it in another way."""

import dataclasses
import json

import keras

from w2l.config import QuantConfig
from w2l.model.speech_graph import read_speech, speech_graph
from w2l.quant.conversion.opening import open_source
from w2l.quant.conversion.plan import Plan
from w2l.quant.conversion.planning import plan
from w2l.quant.learning.control import find_layers
from w2l.readers.from_keras.files import check_layers
from w2l.runs.archives import Arrays


def plan_of(architecture: str) -> Plan:
    """Format 2 keeps a user's model as Keras's JSON. The weights are left to the caller."""
    fields = json.loads(architecture)
    check_layers(fields)
    stock = keras.saving.deserialize_keras_object(fields)
    for wrapper in find_layers(stock, keras.layers.TimeDistributed):
        wrapper.name = wrapper.layer.name
    return plan(speech_graph(read_speech(open_source(stock), waveform=False))).rewrite(
        lambda node, _: node.but(options={k: v for k, v in node.options.items() if k != "signed"})
    )


def bits_by_quantizer(quant: QuantConfig, saved: Arrays) -> dict[str, int]:
    """A layer's name in `quant.bits` once stood for its outputs as well as for its weights."""
    names = (name.removesuffix("/range_min") for name in saved if name.endswith("/range_min"))
    layers = {name: name.rpartition(".")[0] for name in names if name not in quant.bits}
    return {name: quant.bits[layer] for name, layer in layers.items() if layer in quant.bits}


def same_scheme(saved: QuantConfig, wanted: QuantConfig) -> bool:
    """`quant=w4` once gave 4 bits to every kernel, and such a run goes on in that way."""
    return wanted.pointwise_bits == 4 and saved == dataclasses.replace(
        wanted, weight_bits=4, pointwise_bits=None
    )


def state_for(variables: dict[str, keras.Variable], saved: Arrays, done: int) -> Arrays:
    """`saved` after `done` quantized steps, with what an earlier release did not keep.

    Its ranges had no watch, and those of narrow kernels no place in the optimizer.
    """
    now = {k: v.numpy() for k, v in variables.items() if k.startswith(("optimizer/", "watch/"))}
    slots = [name for name in now if name.startswith("optimizer/")]
    unwatched = not any(name.startswith("watch/") for name in saved)
    if done and not unwatched:
        return saved
    if all(name in saved and saved[name].shape == now[name].shape for name in slots):
        return now | saved
    return saved | {k: x + done * (x.dtype.kind == "i") for k, x in now.items()}  # the counters
