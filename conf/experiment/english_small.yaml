# @package _global_
# The English recogniser in 3.5 MB. Pass data.root=DIR, as for experiment=english.
defaults: [english, _self_]

data:
  max_clips: 600
quant:
  budget_bytes: 3500000
train:
  float_steps: 0
  quant_steps: 150
  quant_learning_rate: 0.00002  # 4-bit kernels start well rounded
  log_every: 50
