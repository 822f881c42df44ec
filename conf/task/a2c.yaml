# @package _global_
# Advantage actor-critic, the synchronous form of A3C.
defaults:
  - override /data: none

task:
  _target_: runner.rl.agents.a2c.A2C
  _actions_: [discrete, continuous]
  _unused_: [data, loss, train.epochs]
  env: CartPole-v1
  envs: 8
  workers: 0
  gamma: 0.99
  gae_lambda: 0.95
  entropy: 0.001
  value_weight: 0.5
  shared_optimizer: false
  shared_torso: false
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
  learning_rate: 1.0e-3
train:
  steps: 2500
  batch_size: 128  # Steps, over all environments.
