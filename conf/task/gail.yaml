# @package _global_
# Imitates demonstrations: TRPO on a discriminator's reward.
defaults:
  - override /data: none

task:
  _target_: runner.rl.agents.gail.GAIL
  _actions_: [discrete, continuous]
  _unused_: [data, loss, train.epochs, roles.actor.optimizer, roles.actor.schedule, roles.actor.no_decay]
  env: CartPole-v1
  envs: 8
  workers: 0
  gamma: 0.99
  demonstrations: null
  demonstration_episodes: null
  gradient_penalty: 1.0
  discriminator_updates: 3
  gae_lambda: 0.95
  entropy: 0.0
  max_kl: 0.01
  damping: 0.1
  cg_iterations: 10
  backtracks: 10
  critic_updates: 20
  time_limit: null
  reward_scale: 1.0
  reward_clip: null
  potential: null
  weight_key: null
  normalize_observations: true
  val_episodes: 20
  test_episodes: 100
  eval_seed: 0
  stateful_wrappers: false

model:
  activation: tanh
optimizer:
  learning_rate: 3.0e-3
train:
  steps: 100
  batch_size: 2048  # Steps, over all environments.
eval:
  every: 10
