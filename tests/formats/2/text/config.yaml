task:
  kind: sequence
  _target_: runner.tasks.sequence.Sequence
  _predicts_: tokens
  _unused_:
  - loss
  - data.normalize
model:
  kind: gru
  _target_: runner.models.recurrent.gru
  hidden:
  - 4
  embedding: 3
  dropout: 0.0
data:
  kind: text
  _target_: runner.data.text.read
  path: /project/outputs/lines.txt
  val_path: null
  test_path: null
  tokens: characters
  length: 6
  vocabulary: 10000
  encoding: null
  class_folders: auto
  val_fraction: 0.2
  split_seed: 0
  normalize: true
  group_duplicates: true
loss:
  kind: auto
  _target_: null
optimizer:
  kind: adam
  _target_: keras.optimizers.Adam
  learning_rate: 0.005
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
name: text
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
  metric: val/perplexity
_project_: /project
