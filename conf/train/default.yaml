float_steps: 1000
quant_steps: 150
hold_steps: 0
optimizer: muon
learning_rate: 0.01
quant_learning_rate: 0.0003
weight_decay: 0.1
keep_start: 0
rehearse: 1
batch_seconds: 32
buckets: 2
xla: true
strategy: single
workers: null  # none on a CPU, and the spare cores beside a GPU
log_every: 5
eval_every: 250
checkpoint_every: 250
augment:
  speeds: [0.9, 1.1]
  tempo: 0.15
  gain_db: 20
  colour_db: 2.5
  trim: 0.5
  noise: 0.3
  reverb: 0.1
  narrowband: 0.1
  silence: 0.2
  join: true
  frequency_masks: 2
  time_masks: 1
