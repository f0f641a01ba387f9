# Every tensor is uint8, with one range whose two ends learn.
per_channel: false
weight_bits: 8
activation_bits: 8
edge_bits: 8
rule: learned
init: calibrate
init_scale: 1
range_rate: auto  # 0.06, or 0.007 at low widths
local_weight: auto  # 1, or 0 at low widths
distill: 0
bits: {}
budget_bytes: null
pointwise_bits: null
products_only: false
keep_float: []
