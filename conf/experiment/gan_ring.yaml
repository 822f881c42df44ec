# @package _global_
# A GAN on a ring of eight Gaussians, where a missing mode is plain to see.
defaults:
  - override /task: gan
  - override /data: ring
  - override /schedule: cosine

# Without the penalty, some seeds lose a mode. In two dimensions a small one does.
task:
  loss: wasserstein
  gradient_penalty: 0.1
  discriminator_updates: 3
model:
  activation: relu
optimizer:
  learning_rate: 2.0e-3
  beta_2: 0.9
train:
  steps: 6000
  batch_size: 64
