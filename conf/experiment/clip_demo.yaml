# @package _global_
# A deep network at a high rate, which fails with clip=none and learns with clip=global_norm.
defaults:
  - override /optimizer: momentum
  - override /clip: global_norm

model:
  hidden: [64, 64, 64, 64, 64, 64]
optimizer:
  learning_rate: 0.1
train:
  steps: 1000
