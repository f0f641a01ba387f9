"""Read a stock Keras model as a flat list of steps, each of which becomes one layer of ours."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers as stock

from w2l.errors import InputError
from w2l.quant.conversion.folding import Weights, fold_batch_norm
from w2l.quant.layers.activations import QuantLeakyReLU, QuantReLU
from w2l.quant.layers.arithmetic import QuantAdd
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.pooling import QuantAveragePooling, QuantGlobalAveragePooling
from w2l.quant.layers.rescaling import QuantRescaling


def _both(*names: str) -> tuple[type, ...]:
    return tuple(getattr(stock, f"{name}{rank}D") for name in names for rank in (1, 2))


DROPOUT = (stock.Dropout, *_both("SpatialDropout"))
# These stay on their input's grid. The first kind also keep each channel in its place.
CHANNEL_KEEPING = (*DROPOUT, *_both("MaxPooling", "GlobalMaxPooling", "ZeroPadding", "Cropping"))
GRID_KEEPING = (*CHANNEL_KEEPING, stock.Reshape, stock.Flatten)
CONVOLUTIONS = _both("Conv", "DepthwiseConv", "SeparableConv")
ACTIVATIONS = (stock.ReLU, stock.LeakyReLU, stock.Softmax, stock.Activation)
SUPPORTED = (
    *GRID_KEEPING,
    *CONVOLUTIONS,
    *ACTIVATIONS,
    *_both("AveragePooling", "GlobalAveragePooling"),
    *(stock.Dense, stock.Add, stock.Concatenate, stock.Rescaling, stock.BatchNormalization),
    *(stock.InputLayer, stock.Identity, stock.TimeDistributed, FakeQuant),
)


@dataclass(eq=False)
class Step:
    kind: Any  # the class of the layer to make; None for the model's input
    name: str
    inputs: list["Step"]
    options: dict[str, Any] = field(default_factory=dict)
    weights: Weights | None = None
    norm: Any = None  # the batch norm that this step stands for, while it may yet be folded
    placed: FakeQuant | None = None  # the user's own quantizer for its output
    shape: tuple[int | None, ...] = ()  # of its input in the stock model, for a Reshape


class Unsupported(Exception):
    pass


def refusal(faults: list[str]) -> InputError:
    return InputError(
        f"cannot quantize {', '.join(dict.fromkeys(faults))}; replace those with layers that "
        "docs/your-model.md lists, or move them out of the model"
    )


def read_steps(model: keras.Model) -> list[Step]:
    """In the order they run, with batch norm and ReLU merged into the step before."""
    reader = _Reader()
    reader.model(model, [reader.steps[0]])
    last = reader.steps[-1]
    reader.faults += [
        f"{step.name} (a softmax that is not last)"
        for step in reader.steps
        if step.kind is stock.Softmax and step is not last
    ]
    if reader.faults:
        raise refusal(reader.faults)
    return _merged(reader.steps)


class _Reader:
    def __init__(self) -> None:
        self.steps = [Step(None, "input", [])]
        self.faults: list[str] = []

    def model(self, model: keras.Model, sources: list[Step]) -> list[Step]:
        try:
            inputs, outputs = model.inputs, model.outputs
        except (AttributeError, ValueError):
            raise InputError(
                f"{model.name} is subclassed or not built, so its layers have no known wiring; "
                "pass a Sequential or Functional model that starts with keras.Input"
            ) from None
        if len(inputs) != len(sources) or (sources[0].kind is None and len(outputs) != 1):
            raise InputError(
                f"{model.name} has {len(inputs)} inputs and {len(outputs)} outputs; pass a model "
                "from one input to one output, with no labels or loss in it"
            )
        known = {id(tensor): step for tensor, step in zip(inputs, sources, strict=True)}
        pending = list(outputs)
        while pending:
            # Keras has no public way to ask which call made a tensor.
            layer, call, _ = pending[-1]._keras_history
            node = None if id(pending[-1]) in known else layer._inbound_nodes[call]
            if node is None:
                pending.pop()
            elif missing := [x for x in node.input_tensors if id(x) not in known]:
                pending += reversed(missing)
            else:
                below = [known[id(x)] for x in node.input_tensors]
                made = self._visit(layer, below, node.input_tensors[0].shape)
                made += made[-1:] * (len(node.output_tensors) - len(made))
                known |= dict(zip(map(id, node.output_tensors), made, strict=True))
        return [known[id(tensor)] for tensor in outputs]

    def _visit(self, layer: Any, below: list[Step], shape: tuple[int | None, ...]) -> list[Step]:
        if isinstance(layer, keras.Model):
            return self.model(layer, below)
        try:
            return [self._layer(layer, below, shape)]
        except Unsupported as fault:
            self.faults.append(f"{layer.name} ({fault})")
            return [self._add(stock.Identity, layer.name, below)]

    def _add(self, kind: Any, name: str, below: list[Step], **options: Any) -> Step:
        taken, unique, number = {step.name for step in self.steps}, name, 1
        while unique in taken:  # nested models may repeat a name, and a layer may be used twice
            unique, number = f"{name}_{number + 1}", number + 1
        self.steps.append(Step(kind, unique, below, options))
        return self.steps[-1]

    def _layer(self, layer: Any, below: list[Step], shape: tuple[int | None, ...]) -> Step:
        kind, name = type(layer), layer.name
        if kind.__name__ == "Add" and kind.__module__.startswith("keras.") and len(below) > 1:
            kind = stock.Add  # `x + y` is an operation of that name, and not the layer
        if kind is stock.TimeDistributed and type(layer.layer) is stock.Dense:
            return self._layer(layer.layer, below, shape)
        if kind not in SUPPORTED or kind is stock.TimeDistributed:
            raise Unsupported(kind.__name__)
        if getattr(layer, "data_format", "") == "channels_first" or len(shape) > 4:
            raise Unsupported("channels first, or over four axes")
        if kind is stock.Identity:
            return below[0]
        if kind in GRID_KEEPING:
            step = self._add(kind, name, below)
            step.options, step.shape = layer.get_config() | {"dtype": "float32"}, shape
            del step.options["name"]
            return step
        if kind in ACTIVATIONS:
            return self._activation(layer, name, below[0], len(shape))
        if kind in (*CONVOLUTIONS, stock.Dense):
            step = self._weighted(layer, below[0])
            return self._activation(layer.activation, f"{name}_activation", step, len(shape))
        if kind is stock.Add:
            total = below[0]
            for term in below[1:]:
                total = self._add(QuantAdd, name, [total, term])
            return total
        if kind is stock.Concatenate:
            return self._add(QuantConcatenate, name, below, axis=layer.axis)
        if kind is FakeQuant:
            step = self._add(QuantReLU, f"{name}_grid", below, activation=None)
            step.placed = layer
            return step
        if kind in (stock.Rescaling, stock.BatchNormalization):
            return self._rescaling(layer, below, shape)
        if hasattr(layer, "keepdims"):
            return self._add(QuantGlobalAveragePooling, name, below, keepdims=layer.keepdims)
        options = {key: getattr(layer, key) for key in ("pool_size", "strides", "padding")}
        return self._add(QuantAveragePooling, name, below, **options)

    def _rescaling(self, layer: Any, below: list[Step], shape: tuple[int | None, ...]) -> Step:
        norm, ones = isinstance(layer, stock.BatchNormalization), np.ones((1, shape[-1] or 0), "f")
        if not norm and max(np.size(layer.scale), np.size(layer.offset)) not in (1, ones.size):
            raise Unsupported("not by channel")
        if norm and layer.axis not in (-1, len(shape) - 1):
            raise Unsupported("not over the last axis")
        step = self._add(QuantRescaling, layer.name, below, scale=1.0, learn=norm)
        step.options["trainable"] = layer.trainable
        if norm:
            step.norm, values = layer, fold_batch_norm(ones, 0 * ones[0], layer)
        else:
            values = (
                ones * np.float32(layer.scale).ravel(),
                ones[0] * np.float32(layer.offset).ravel(),
            )
        step.weights = Weights(*values, depthwise=True)
        return step

    def _activation(self, function: Any, name: str, below: Step, rank: int) -> Step:
        if type(function) is stock.Activation:
            return self._activation(function.activation, name, below, rank)
        plain = keras.activations
        if function is plain.linear:
            return below
        if function is plain.softmax or type(function) is stock.Softmax:
            if getattr(function, "axis", -1) not in (-1, rank - 1, [-1], [rank - 1]):
                raise Unsupported("a softmax that is not over the last axis")
            return self._add(stock.Softmax, name, [below], dtype="float32")
        named = {plain.relu: (0, None), plain.relu6: (0, 6.0), plain.leaky_relu: (0.2, None)}
        if type(function) in (stock.ReLU, stock.LeakyReLU):
            slope, cap = function.negative_slope, getattr(function, "max_value", None)
            if getattr(function, "threshold", 0) or (slope and cap is not None):
                raise Unsupported("a ReLU with a threshold, or with both a slope and a max")
        elif function in named:
            slope, cap = named[function]
        else:
            raise Unsupported(f"the activation {getattr(function, '__name__', function)}")
        if slope:
            return self._add(QuantLeakyReLU, name, [below], negative_slope=float(slope))
        return self._add(QuantReLU, name, [below], activation="relu", max_value=cap and float(cap))

    def _weighted(self, layer: Any, below: Step) -> Step:
        if getattr(layer, "groups", 1) != 1:
            raise Unsupported("groups")
        shared = {"use_bias": layer.use_bias, "bias_regularizer": layer.bias_regularizer}
        shared |= {"activity_regularizer": layer.activity_regularizer}

        def add(kind: Any, name: str, below: Step, part: str, **options: Any) -> Step:
            depthwise = options.get("depthwise", False)
            kernel = np.array(getattr(layer, f"{part}_kernel", None) if separable else layer.kernel)
            filters = int(np.prod(kernel.shape[-2 if depthwise else -1 :]))
            biased = options["use_bias"]
            bias = np.array(layer.bias, np.float32) if biased else np.zeros(filters, np.float32)
            options["units" if kind is QuantDense else "filters"] = filters
            options["kernel_regularizer"] = getattr(layer, f"{part}_regularizer")
            step = self._add(kind, name, [below], trainable=layer.trainable, **options)
            step.weights = Weights(kernel.astype(np.float32).reshape(-1, filters), bias, depthwise)
            return step

        separable = hasattr(layer, "pointwise_kernel")
        if type(layer) is stock.Dense:
            return add(QuantDense, layer.name, below, "kernel", **shared)
        kind = QuantConv2D if layer.rank == 2 else QuantConv1D
        sizes = {key: getattr(layer, key) for key in ("kernel_size", "strides", "dilation_rate")}
        window = {key: size if layer.rank == 2 else size[0] for key, size in sizes.items()}
        window["padding"] = layer.padding
        if not hasattr(layer, "depth_multiplier"):
            return add(kind, layer.name, below, "kernel", **window, **shared)
        if not separable:
            return add(kind, layer.name, below, "depthwise", depthwise=True, **window, **shared)
        name = f"{layer.name}_depthwise"
        below = add(kind, name, below, "depthwise", depthwise=True, use_bias=False, **window)
        return add(kind, layer.name, below, "pointwise", kernel_size=1, **shared)


def _merged(steps: list[Step]) -> list[Step]:
    readers = Counter(below for step in steps for below in step.inputs)
    kept: list[Step] = []
    stands_for: dict[Step, Step] = {}
    for step in steps:
        only_reader = len(step.inputs) == 1 and readers[step.inputs[0]] == 1
        step.inputs = [stands_for.get(below, below) for below in step.inputs]
        if only_reader and _absorb(step.inputs[0], step):
            stands_for[step] = step.inputs[0]
        else:
            kept.append(step)
    return kept


def _absorb(step: Step, later: Step) -> bool:
    """Make `step` do the work of `later` as well, if one integer op can do both."""
    if step.placed or step.kind in GRID_KEEPING:
        return False
    if later.placed:
        step.placed = later.placed
        return True
    if step.options.get("activation"):
        return False
    if later.norm and step.weights:
        kernel, bias = fold_batch_norm(step.weights.kernel, step.weights.bias, later.norm)
        step.weights = dataclasses.replace(step.weights, kernel=kernel, bias=bias)
        step.options["use_bias"] = True
        return True
    if later.kind is QuantReLU and (step.weights or step.kind is QuantAdd):
        step.options |= later.options
        return True
    return False
