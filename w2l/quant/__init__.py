"""Fake quantization with ranges that learn. Nothing here knows about speech."""

from w2l.quant.charts.callback import RangeLogger
from w2l.quant.conversion.folding import fold_batch_norm
from w2l.quant.conversion.quantizing import compare, quantize
from w2l.quant.grids.gradients import straight_through, with_gradient
from w2l.quant.grids.grid import Grid, fake_quant, make_grid
from w2l.quant.layers.activations import QuantLeakyReLU, QuantReLU
from w2l.quant.layers.arithmetic import FloatDivide, QuantAdd, QuantMultiply, QuantSubtract
from w2l.quant.layers.attention import FloatMatMul, QuantLogSoftmax, QuantSoftmax
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.constant import QuantConstant
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.functions import (
    FloatFunction,
    QuantGELU,
    QuantHardSwish,
    QuantSigmoid,
    QuantTanh,
)
from w2l.quant.layers.gates import QuantGLU, QuantSwish
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.pooling import (
    FloatSum,
    QuantAveragePooling,
    QuantGlobalAveragePooling,
    QuantMean,
)
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.separable import QuantSeparableConv1D, QuantSeparableConv2D
from w2l.quant.layers.transposed import QuantConv1DTranspose, QuantConv2DTranspose
from w2l.quant.learning.control import calibrate, observe, quantizers, use_mode
from w2l.quant.learning.optimizer import RangeOptimizer
from w2l.quant.quality.report import Report

__all__ = [
    "FakeQuant",
    "FloatDivide",
    "FloatFunction",
    "FloatMatMul",
    "FloatNorm",
    "FloatRecurrent",
    "FloatSum",
    "Grid",
    "Mode",
    "QuantAdd",
    "QuantAveragePooling",
    "QuantConcatenate",
    "QuantConstant",
    "QuantConv1D",
    "QuantConv1DTranspose",
    "QuantConv2D",
    "QuantConv2DTranspose",
    "QuantDense",
    "QuantGELU",
    "QuantGLU",
    "QuantGlobalAveragePooling",
    "QuantHardSwish",
    "QuantLeakyReLU",
    "QuantLogSoftmax",
    "QuantMean",
    "QuantMultiply",
    "QuantReLU",
    "QuantRescaling",
    "QuantSeparableConv1D",
    "QuantSeparableConv2D",
    "QuantSigmoid",
    "QuantSoftmax",
    "QuantSubtract",
    "QuantSwish",
    "QuantTanh",
    "RangeLogger",
    "RangeOptimizer",
    "Report",
    "calibrate",
    "compare",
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
