# Every tensor is uint8, with one range whose two ends learn.
per_channel: false
weight_bits: 8
activation_bits: 8
edge_bits: 8
rule: learned
init: calibrate
init_scale: 1
range_rate: 0.06
local_weight: 1
distill: 0
bits: {}
budget_bytes: null
pointwise_bits: null
products_only: false
keep_float: []
sweep_steps: null  # 64 for narrow kernels, and otherwise 0
