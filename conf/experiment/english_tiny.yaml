# @package _global_
# The English recogniser in 2.3 MB, mostly with 2-bit weights. Pass data.root=DIR.
defaults: [english_small, _self_]

data:
  max_clips: 4000
quant:
  budget_bytes: 2300000
train:
  quant_steps: 6000
  quant_learning_rate: 0.0003
  batch_seconds: 36
  eval_every: 500
