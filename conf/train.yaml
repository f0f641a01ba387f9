# w2l/config.py says what each key means.
defaults:
  - data: demo
  - features: log_mel
  - model: tiny
  - quant: u8
  - train: default
  - launch
  - _self_
  - start: null  # settings that suit init_from; chosen for you
  - experiment: null
  - optional tuning: ${experiment}_${model}  # where one pair needs settings of its own
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
init_from: null
run_dir: null
