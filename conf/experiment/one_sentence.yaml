# @package _global_
# Memorise one clip from scratch: quantized from step 0, with every range starting at 0..1.
defaults:
  - override /train: no_augment

data:
  train: demo/sentence.jsonl
  dev: ${data.train}
quant:
  init: unit
  distill: 0
train:
  float_steps: 0
  quant_steps: 400
  quant_learning_rate: 0.001
  xla: false  # one clip is too little work to repay compiling
  log_every: 10
  eval_every: 100
