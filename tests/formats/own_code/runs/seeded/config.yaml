task:
  kind: supervised
  _target_: runner.tasks.supervised.Supervised
model:
  kind: file
  _target_: the function in model.path
  _from_file_: true
  path: /project/own.py:seeded
data:
  kind: weighted
  _target_: own.weighted
  val_fraction: 0.25
  split_seed: 0
  normalize: true
loss:
  kind: cross_entropy
  _target_: runner.tasks.losses.cross_entropy
  _predicts_: classes
  label_smoothing: 0.0
  class_weights: null
  weight: 1.0
optimizer:
  kind: sgd
  _target_: keras.optimizers.SGD
  learning_rate: 0.1
  momentum: 0.0
  nesterov: false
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
name: seeded
seed: 0
output_dir: /project/outputs
device: auto
compile: eager
threads: 1
train:
  steps: 2
  epochs: null
  max_time: null
  batch_size: 4
  accumulate: 1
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
  every: 1
early_stopping:
  patience: null
  min_delta: 0.0
log:
  every: 1
  layers: true
  histograms: false
checkpoint:
  every: 1
  minutes: 10.0
  keep: 3
  metric: val/accuracy
