# @package _global_
# Proximal policy optimization, with the clipped objective.
defaults:
  - override /data: none
  - override /clip: global_norm

task:
  _target_: runner.rl.agents.ppo.PPO
  _actions_: [discrete, continuous]
  _unused_: [data, loss, train.epochs]
  env: CartPole-v1
  envs: 8
  workers: 0
  gamma: 0.98
  gae_lambda: 0.95
  epochs: 10
  minibatches: 32
  clip_range: 0.2
  value_clip: null
  normalize_advantages: true
  entropy: 0.0
  value_weight: 0.5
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
  steps: 100
  batch_size: 2048  # Steps, over all environments.
eval:
  every: 5
