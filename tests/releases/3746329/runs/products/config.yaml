data:
  root: null
  train: demo
  dev: null
  test: null
  dev_share: 0.1
  alphabet: ' abcdefghijklmnopqrstuvwxyz'''
  max_seconds: 40.0
  max_clips: 12
features:
  sample_rate: 16000
  window_ms: 25.0
  hop_ms: 10.0
  mel_bands: 40
  cepstra: null
model:
  blocks:
  - channels: 24
    kernel: 5
    stride: 3
    dilation: 1
    separable: false
    residual: false
    delay: 0
    repeat: 1
  - channels: 24
    kernel: 3
    stride: 1
    dilation: 2
    separable: false
    residual: true
    delay: 2
    repeat: 1
  - channels: 24
    kernel: 3
    stride: 1
    dilation: 2
    separable: true
    residual: false
    delay: 0
    repeat: 1
  look_ahead: 6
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
  distill: 0.0
  bits: {}
  products_only: true
train:
  float_steps: 10
  quant_steps: 2
  hold_steps: 0
  optimizer: muon
  learning_rate: 0.01
  quant_learning_rate: 0.0003
  weight_decay: 0.1
  batch_seconds: 8.0
  buckets: 2
  xla: false
  strategy: single
  log_every: 5
  eval_every: 250
  checkpoint_every: 5
  augment:
    speeds:
    - 0.9
    - 1.1
    tempo: 0.15
    gain_db: 20.0
    colour_db: 2.5
    trim: 0.5
    noise: 0.3
    reverb: 0.1
    narrowband: 0.1
    silence: 0.2
    join: true
    frequency_masks: 2
    time_masks: 1.0
seed: 0
init_from: null
run_dir: runs/products
