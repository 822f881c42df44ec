# @package _global_
# Fit a set of free points to a cloud, by Chamfer distance.
defaults:
  - override /data: torus
  - override /model: none
  - override /schedule: cosine

task:
  _target_: runner.tasks.point_fit.PointFit
  _predicts_: nothing
  _unused_: [loss, model, networks]
  points: 1024

optimizer:
  learning_rate: 0.03
train:
  batch_size: 1024
