# @package _global_
# REINFORCE on whole episodes, with an optional learned baseline.
defaults:
  - override /data: none

task:
  _target_: runner.rl.agents.reinforce.Reinforce
  _actions_: [discrete, continuous]
  _unused_: [data, loss, train.epochs]
  env: CartPole-v1
  workers: 0
  gamma: 0.99
  baseline: true
  entropy: 0.0
  time_limit: null
  reward_scale: 1.0
  reward_clip: null
  potential: null
  weight_key: null
  normalize_observations: false
  val_episodes: 20
  test_episodes: 100
  eval_seed: 0
  stateful_wrappers: false

model:
  activation: tanh
optimizer:
  learning_rate: 3.0e-3
train:
  steps: 200
  batch_size: 8  # Episodes.
eval:
  every: 20
