task:
  kind: dqn
  _target_: runner.rl.agents.dqn.DQN
  _actions_:
  - discrete
  _unused_:
  - data
  - loss
  - train.epochs
  env: CartPole-v1
  envs: 1
  gamma: 0.99
  double: true
  target_every: 2
  epsilon_start: 1.0
  epsilon_end: 0.04
  epsilon_steps: 30
  replay_size: 24
  random_steps: 20
  collect_steps: 7
  updates: 3
  time_limit: 12
  reward_scale: 1.0
  reward_clip: null
  potential: null
  weight_key: null
  normalize_observations: false
  val_episodes: 2
  test_episodes: 2
  eval_seed: 0
  stateful_wrappers: false
model:
  kind: mlp
  _target_: runner.models.mlp.build
  hidden:
  - 4
  activation: relu
  dropout: 0.0
  batch_norm: false
data:
  kind: none
  _target_: null
loss:
  kind: auto
  _target_: null
optimizer:
  kind: adam
  _target_: keras.optimizers.Adam
  learning_rate: 0.0023
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-07
  amsgrad: false
  weight_decay: null
schedule:
  kind: constant
  _target_: runner.optim.schedules.constant
  warmup: 0
clip:
  kind: none
  _target_: null
precision:
  kind: float32
  _policy_: float32
strategy:
  kind: single
  _target_: runner.gradients.replicas.single
tracking:
  kind: none
name: fork
seed: 0
output_dir: /project/outputs
device: auto
compile: graph
threads: 1
train:
  steps: 12
  epochs: null
  max_time: null
  batch_size: 8
  accumulate: 1
  weighting: data
  keras_semantics: true
  scale_inputs: auto
transforms: {}
penalties: {}
constraints: {}
groups: {}
roles: {}
networks: {}
no_decay: null
average:
  decay: null
nonfinite:
  policy: skip
  patience: 100
eval:
  every: 20
early_stopping:
  patience: null
  min_delta: 0.0
log:
  every: 1
  layers: false
  histograms: false
checkpoint:
  every: 20
  minutes: 10.0
  keep: 1
  metric: val/return
_project_: /project
fork:
  origin: agent
  step: 4
  _run_id_: 84c74f1f45731020
  _folder_: /project/outputs/agent
  _threads_: 1
  _planned_:
  - log.every
  _arguments_:
  - tracking=none
  - compile=graph
  - threads=1
  - checkpoint.keep=1
  - log.layers=false
  - task=dqn
  - model.hidden=[4]
  - task.time_limit=12
  - task.val_episodes=2
  - task.test_episodes=2
  - task.random_steps=20
  - task.collect_steps=7
  - task.updates=3
  - task.replay_size=24
  - train.batch_size=8
  - task.target_every=2
  - task.epsilon_steps=30
  - train.steps=5
  - eval.every=20
  - checkpoint.every=20
