# @package _global_
# As near as w2l comes to how the English network was pre-trained, for one large GPU.
# It has not been run in w2l. models/english.md lists what the original had besides.
defaults:
  - override /data: custom
  - override /model: english

data:
  root: ???
quant:
  distill: 1
train:
  float_steps: 8785
  quant_steps: 150
  learning_rate: 0.004
  quant_learning_rate: 0.00002
  batch_seconds: 512
  xla: false
  log_every: 50
  eval_every: 500
  checkpoint_every: 500
  augment:
    trim: 0
