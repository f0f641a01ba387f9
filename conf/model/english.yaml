# The shipped English network: 5.6 million weights.
blocks:
  - {channels: 256, kernel: 9, stride: 3}
  - {channels: 256, kernel: 11, expand: 640, residual: true, delay: 1, repeat: 4}
  - {channels: 256, kernel: 11, expand: 640, residual: true, delay: 2, repeat: 12}
  - {channels: 512, kernel: 1}
look_ahead: 84
