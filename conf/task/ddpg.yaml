# @package _global_
# Deep deterministic policy gradient, for continuous actions.
defaults:
  - override /data: none

task:
  _target_: runner.rl.agents.ddpg.DDPG
  _actions_: [bounded]
  _unused_: [data, loss, train.epochs]
  env: Pendulum-v1
  envs: 1
  workers: 0
  gamma: 0.98
  tau: 0.005
  action_noise: 0.1
  dqda_clip_value: null
  dqda_clip_norm: null
  replay_size: 200000
  random_steps: 2000
  collect_steps: 50
  updates: 50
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
  hidden: [128, 128]
optimizer:
  learning_rate: 1.0e-3
train:
  steps: 10000
  batch_size: 128
