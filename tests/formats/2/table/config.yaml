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
  kind: csv
  _target_: runner.data.table.source.read
  path: /project/outputs/plants.csv
  target: kind
  val_path: null
  test_path: null
  features: null
  exclude: null
  weight: null
  group: auto
  time: auto
  numbers: null
  categories: null
  dates: null
  top_categories: null
  match_case: auto
  header: true
  separator: null
  decimal: null
  date_order: null
  encoding: null
  missing: null
  max_megabytes: 1024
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
  learning_rate: 0.001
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
name: table
seed: 0
output_dir: /project/outputs
device: auto
compile: graph
threads: 1
train:
  steps: 10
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
  every: 10
early_stopping:
  patience: null
  min_delta: 0.0
log:
  every: 1
  layers: false
  histograms: false
checkpoint:
  every: 10
  minutes: 10.0
  keep: 1
  metric: val/accuracy
_project_: /project
