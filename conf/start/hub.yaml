# @package _global_
# For init_from=FOLDER with Hugging Face's files: convert a large model on a CPU, with no labels.
# To fine-tune it as well, raise train.quant_steps.
defaults: [keras, _self_]

data:
  transcripts: optional
  max_clips: 48
  dev_share: 0.1
train:
  quant_steps: 0
  quant_learning_rate: 0.00002
  batch_seconds: 8
  eval_every: 50
  checkpoint_every: 50
