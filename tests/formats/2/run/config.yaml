task:
  kind: supervised
  _target_: runner.tasks.supervised.Supervised
model:
  kind: mlp
  _target_: runner.models.mlp.build
  hidden:
  - 4
  activation: relu
  dropout: 0.0
  batch_norm: false
data:
  kind: digits
  _target_: runner.data.digits.read
  val_fraction: 0.2
  split_seed: 0
  normalize: true
  group_duplicates: true
loss:
  kind: cross_entropy
  _target_: runner.nn.losses.cross_entropy
  _predicts_: classes
  label_smoothing: 0.0
  class_weights: null
  weight: 1.0
optimizer:
  kind: adam
  _target_: keras.optimizers.Adam
  learning_rate: 0.03
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-07
  amsgrad: false
  weight_decay: null
schedule:
  kind: cosine
  _target_: runner.optim.schedules.cosine
  steps: 40
  final: 0.0
  warmup: 0
clip:
  kind: global_norm
  _target_: runner.gradients.clips.global_norm
  threshold: 1.0
  match: null
  exclude: null
precision:
  kind: float32
  _policy_: float32
strategy:
  kind: single
  _target_: runner.gradients.replicas.single
tracking:
  kind: none
name: run
seed: 0
output_dir: /project/outputs
device: auto
compile: graph
threads: 1
train:
  steps: 40
  epochs: null
  max_time: null
  batch_size: 32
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
  every: 20
  layers: true
  histograms: false
checkpoint:
  every: 20
  minutes: 10.0
  keep: 3
  metric: val/accuracy
_project_: /project
