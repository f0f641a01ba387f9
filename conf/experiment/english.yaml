# @package _global_
# The shipped English recogniser. Pass data.root=DIR, the folder that models/english_data.py wrote.
defaults:
  - override /data: custom
  - override /model: english

init_from: english
data:
  root: ???
  max_seconds: 16
quant:
  distill: 1
train:
  float_steps: 1500
  quant_steps: 150
  optimizer: lamb
  learning_rate: 0.0002
  quant_learning_rate: 0.00002
  weight_decay: 0
  keep_start: 0.2  # on the dev speakers, read speech is better for it, and trimmed words little worse
  buckets: 1
  xla: false  # XLA's depthwise convolution is several times slower on a CPU
  checkpoint_every: 100
  augment:
    speeds: []
    narrowband: 0.3
