# @package _global_
# The shipped English recogniser. Pass data.root=DIR, the folder that models/english_data.py wrote.
defaults:
  - override /data: custom
  - override /model: english

init_from: english
model:
  look_ahead: 96  # its letters come 12 frames late, so 84 would cut off a trimmed word's last ones
data:
  root: ???
  max_seconds: 16
quant:
  distill: 1
train:
  float_steps: 1500
  quant_steps: 50
  optimizer: lamb
  learning_rate: 0.0002
  quant_learning_rate: 0.00002
  weight_decay: 0
  rehearse: 0
  keep_start: 0.5  # on the dev speakers, halfway reads better than either end
  buckets: 1
  checkpoint_every: 100
  augment:
    speeds: []
    narrowband: 0.3
