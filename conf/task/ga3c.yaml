# @package _global_
# A3C with one network, which predicts for its workers and trains in batches.
defaults:
  - override /data: none
  - override /clip: global_norm

task:
  _target_: runner.rl.agents.ga3c.GA3C
  _actions_: [discrete, continuous]
  _unused_: [data, loss, train.epochs]
  env: CartPole-v1
  workers: 8
  rollout_steps: 32
  gamma: 0.99
  gae_lambda: 1.0
  entropy: 0.01
  value_weight: 0.5
  shared_optimizer: true
  shared_torso: auto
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
  steps: 1500
  batch_size: 128  # Steps, over the rollouts of one update.
eval:
  every: 100
