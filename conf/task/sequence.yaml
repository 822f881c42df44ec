# @package _global_
# Predict each token of a line from those before it.
defaults:
  - override /data: text
  - override /model: gru

task:
  _target_: runner.tasks.sequence.Sequence
  _predicts_: tokens
  _unused_: [loss, data.normalize]

optimizer:
  learning_rate: 5.0e-3
train:
  steps: 1000
