# @package _global_
# Learn the ranges of init_from's float model, and leave its weights as they are.
quant:
  distill: 1
train:
  float_steps: 0
  quant_steps: 100
  hold_steps: ${train.quant_steps}
  optimizer: adam
  xla: false
  log_every: 10
  augment:
    speeds: []
