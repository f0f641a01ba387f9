data:
  root: null
  train: demo
  dev: null
  test: null
  dev_share: 0.1
  alphabet: ' abcdefghijklmnopqrstuvwxyz'''
  max_seconds: 40.0
  max_clips: 8
features:
  sample_rate: 16000
  window_ms: 25.0
  hop_ms: 10.0
  mel_bands: 40
  cepstra: null
model:
  stride: 2
  trim: 0
  blank: null
quant:
  per_channel: true
  weight_bits: 8
  activation_bits: 8
  edge_bits: 8
  rule: learned
  init: calibrate
  init_scale: 1.0
  range_rate: 0.06
  local_weight: 1.0
  distill: 0.9
  bits: {}
train:
  float_steps: 0
  quant_steps: 2
  hold_steps: 0
  optimizer: lamb
  learning_rate: 0.001
  quant_learning_rate: 0.0001
  weight_decay: 0.0
  batch_seconds: 8.0
  buckets: 2
  xla: false
  strategy: single
  log_every: 10
  eval_every: 100
  checkpoint_every: 250
  augment:
    speeds: []
    tempo: 0.0
    gain_db: 0.0
    colour_db: 0.0
    trim: 0.0
    noise: 0.0
    reverb: 0.0
    narrowband: 0.0
    silence: 0.0
    join: false
    frequency_masks: 0
    time_masks: 0.0
seed: 0
init_from: gated.keras
run_dir: runs/gated
