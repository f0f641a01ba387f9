"""Fake quantization with ranges that learn. Nothing here knows about speech."""

from w2l.quant.activations import QuantLeakyReLU, QuantReLU
from w2l.quant.add import QuantAdd
from w2l.quant.callback import RangeLogger
from w2l.quant.concatenate import QuantConcatenate
from w2l.quant.control import calibrate, observe, quantizers, use_mode
from w2l.quant.conv1d import QuantConv1D
from w2l.quant.conv2d import QuantConv2D
from w2l.quant.converting import quantize
from w2l.quant.dense import QuantDense
from w2l.quant.fake_quant_layer import FakeQuant, Mode
from w2l.quant.folding import fold_batch_norm
from w2l.quant.gradients import straight_through, with_gradient
from w2l.quant.grid import Grid, fake_quant, make_grid
from w2l.quant.optimizer import RangeOptimizer
from w2l.quant.pooling import QuantAveragePooling, QuantGlobalAveragePooling
from w2l.quant.rescaling import QuantRescaling
from w2l.quant.separable import QuantSeparableConv1D, QuantSeparableConv2D

__all__ = [
    "FakeQuant",
    "Grid",
    "Mode",
    "QuantAdd",
    "QuantAveragePooling",
    "QuantConcatenate",
    "QuantConv1D",
    "QuantConv2D",
    "QuantDense",
    "QuantGlobalAveragePooling",
    "QuantLeakyReLU",
    "QuantReLU",
    "QuantRescaling",
    "QuantSeparableConv1D",
    "QuantSeparableConv2D",
    "RangeLogger",
    "RangeOptimizer",
    "calibrate",
    "fake_quant",
    "fold_batch_norm",
    "make_grid",
    "observe",
    "quantize",
    "quantizers",
    "straight_through",
    "use_mode",
    "with_gradient",
]
