task:
  kind: supervised
  _target_: runner.tasks.supervised.Supervised
model:
  kind: mlp
  _target_: runner.models.mlp.build
  hidden:
  - 16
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
  class_weight: none
loss:
  kind: cross_entropy
  _target_: runner.nn.losses.cross_entropy
  _predicts_: classes
  label_smoothing: 0.0
  class_weights: null
  ignore_class: null
  weight: 1.0
optimizer:
  kind: sgd
  _target_: keras.optimizers.SGD
  learning_rate: 0.125
  momentum: 0.0
  nesterov: false
  weight_decay: null
  lazy: false
schedule:
  kind: piecewise
  _target_: runner.optim.schedules.piecewise
  boundaries:
  - 200
  factors:
  - 1.0
  - 512.0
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
name: rescued
seed: 0
output_dir: /project/outputs
device: auto
compile: graph
threads: auto
rescue: auto
metrics: []
callbacks: {}
script: null
args: {}
argv: null
train:
  steps: 400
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
  every: 390
early_stopping:
  patience: null
  min_delta: 0.0
log:
  every: 20
  layers: false
  histograms: false
checkpoint:
  every: 390
  minutes: 10.0
  keep: 1
  metric: val/accuracy
_project_: /project
