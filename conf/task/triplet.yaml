# @package _global_
# Embeddings in which examples of one class lie close together.
task:
  _target_: runner.tasks.triplet.Triplet
  _predicts_: classes
  _any_classes_: true
  _coupled_: true
  _unused_: [loss]
  dimensions: 16
  mining: batch_hard
  distance: euclidean
  margin: 0.2

model:
  hidden: [256, 256]
penalties:
  l2:
    weight: 1.0e-5
train:
  steps: 2000
  batch_size: 64
