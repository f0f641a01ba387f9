# int8, with 2-bit weights in the 1x1 convolutions and dense layers between the first and the last.
defaults: [int8, _self_]

pointwise_bits: 2
