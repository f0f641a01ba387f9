# @package _global_
# For init_from=an4: weights with their batch norm folded in bear only small steps.
train:
  learning_rate: 0.001
