"""Fake quantization with ranges that learn. Nothing here knows about speech."""

from w2l.moved import keep_released_paths
from w2l.quant.charts.callback import RangeLogger
from w2l.quant.conversion.folding import fold_batch_norm
from w2l.quant.conversion.quantizing import quantize
from w2l.quant.grids.gradients import straight_through, with_gradient
from w2l.quant.grids.grid import Grid, fake_quant, make_grid
from w2l.quant.layers.activations import QuantLeakyReLU, QuantReLU
from w2l.quant.layers.arithmetic import QuantAdd
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.pooling import QuantAveragePooling, QuantGlobalAveragePooling
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.separable import QuantSeparableConv1D, QuantSeparableConv2D
from w2l.quant.learning.control import calibrate, observe, quantizers, use_mode
from w2l.quant.learning.optimizer import RangeOptimizer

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

keep_released_paths(__name__)
