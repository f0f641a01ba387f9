# @package _global_
# For init_from=MODEL.keras: learn the ranges, and move the weights gently, on the audio as it is.
quant:
  distill: 0.9
train:
  float_steps: 0
  quant_steps: 200
  optimizer: lamb
  learning_rate: 0.001
  quant_learning_rate: 0.0001
  weight_decay: 0
  xla: false
  log_every: 10
  eval_every: 100
  augment:
    speeds: []
    tempo: 0
    gain_db: 0
    colour_db: 0
    trim: 0
    noise: 0
    reverb: 0
    narrowband: 0
    silence: 0
    join: false
    frequency_masks: 0
    time_masks: 0
