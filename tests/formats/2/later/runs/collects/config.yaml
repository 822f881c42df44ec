task:
  kind: fit
  _target_: null
  _unused_:
  - model
  - data
  - loss
model:
  kind: none
  _target_: null
data:
  kind: none
  _target_: null
loss:
  kind: auto
  _target_: null
optimizer:
  kind: sgd
  _target_: keras.optimizers.SGD
  learning_rate: 0.05
  use_ema: false
  ema_momentum: 0.99
  momentum: 0.0
  nesterov: false
  lazy: false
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
name: collects
seed: 0
output_dir: /project/outputs
device: auto
deterministic: true
compile: auto
threads: auto
rescue: none
metrics: []
callbacks: {}
script: null
args: {}
argv: null
train:
  steps: 12
  epochs: 4
  max_time: null
  batch_size: 16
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
  every: 5
early_stopping:
  patience: null
  min_delta: 0.0
log:
  every: 1
  layers: false
  histograms: false
checkpoint:
  every: 7
  minutes: 10.0
  keep: 3
  metric: val/loss
_project_: /project
fit:
  model: Sequential
  layers: Normalization LeakyReLU Dense(1)
  precision: float32
  loss: mse
  metrics: null
  weighted_metrics: null
  loss_weights: null
  model_digest: c187d3e17ba7e5f4
  initial_epoch: 0
  steps_per_epoch: null
  shuffle: true
  class_weight: null
  validation_split: 0.0
  validation_steps: null
  validation_batch_size: null
  validation_freq: 1
  callbacks:
  - Average()
