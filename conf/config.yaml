# Every key is explained in docs/reference/keys.md.
defaults:
  - _self_
  - model: mlp
  - data: digits
  - loss: auto
  - optimizer: adam
  - schedule: constant
  - clip: none
  - precision: float32
  - strategy: single
  - tracking: mlflow
  - search: grid
  # Last, so that a task beats these defaults and an experiment beats the task.
  - task: supervised
  - experiment: null

name: null
seed: 0
output_dir: outputs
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
  steps: 2000
  epochs: null
  max_time: null
  batch_size: 32
  accumulate: 1
  weighting: data
  keras_semantics: true
  scale_inputs: auto

# Null rather than empty, so that a preset can give either a list or named entries.
transforms: null
penalties: null
constraints: null
groups: null
roles: null
networks: null
no_decay: null

average:
  decay: null

nonfinite:
  policy: skip
  patience: 100

eval:
  every: null

early_stopping:
  patience: null
  min_delta: 0.0

log:
  every: null
  layers: true
  histograms: false

checkpoint:
  every: null
  minutes: 10.0
  keep: 3
  metric: null

# With `search`, only for `runner train -m`.
sweep:
  workers: auto
  engine: local
  address: null
