# w2l/config.py says what each key means.
defaults:
  - export: auto
  - launch
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run_dir: null
shipped: null
clips: null
max_clips: null
checkpoint: auto
beam: null  # such as 'beam={lm_weight:0.7,word_bonus:1}'
word_shift: null  # such as 'word_shift={start_shift:-0.2,end_shift:0}'
