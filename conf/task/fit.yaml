# @package _global_
# A model's own step and data, as `runner.fit` is given them.
defaults:
  - override /model: none
  - override /data: none

task:
  _target_: null
  _unused_: [model, data, loss]
