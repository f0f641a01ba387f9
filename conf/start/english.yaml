# @package _global_
# For init_from=english: fine-tune on new speech, then learn the ranges.
quant:
  distill: 1
train:
  float_steps: 600
  quant_steps: 60
  optimizer: lamb
  learning_rate: 0.0005
  quant_learning_rate: 0.00002
  weight_decay: 0
  keep_start: 0.3
  log_every: 20
  eval_every: 200
  checkpoint_every: 100
