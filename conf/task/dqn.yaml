# @package _global_
# Deep Q-learning from a replay buffer, for discrete actions.
defaults:
  - override /data: none

task:
  _target_: runner.rl.agents.dqn.DQN
  _actions_: [discrete]
  _unused_: [data, loss, train.epochs]
  env: CartPole-v1
  envs: 1
  workers: 0
  gamma: 0.99
  double: true
  target_every: 128
  epsilon_start: 1.0
  epsilon_end: 0.04
  epsilon_steps: 8000
  replay_size: 100000
  random_steps: 1000
  collect_steps: 256
  updates: 128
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
  learning_rate: 2.3e-3
train:
  steps: 24000
  batch_size: 64
