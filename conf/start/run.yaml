# @package _global_
# For init_from=RUN: that run's settings. After a run from scratch, a tenth of its learning rate.
train:
  optimizer: ${from_run:${init_from},optimizer}
  learning_rate: ${from_run:${init_from},learning_rate}
  quant_learning_rate: ${from_run:${init_from},quant_learning_rate}
  weight_decay: ${from_run:${init_from},weight_decay}
  keep_start: ${from_run:${init_from},keep_start}
