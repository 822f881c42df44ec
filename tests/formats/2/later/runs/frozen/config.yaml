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
  kind: adam
  _target_: keras.optimizers.Adam
  learning_rate: 0.001
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-07
  amsgrad: false
  weight_decay: null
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
name: frozen
seed: 0
output_dir: /project/outputs
device: auto
compile: graph
threads: auto
rescue: none
metrics: []
callbacks: {}
script: null
args: {}
argv: null
train:
  steps: 20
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
groups:
  body:
    match: null
    exclude: ^head
    lr_multiplier: 1.0
    optimizer: null
    frozen: true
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
  every: 2
  layers: false
  histograms: false
checkpoint:
  every: 10
  minutes: 10.0
  keep: 1
  metric: val/accuracy
_project_: /project
