# @package _global_
# A GAN on a ring of eight Gaussians, where a missing mode is plain to see.
defaults:
  - override /task: gan
  - override /data: ring
  - override /schedule: cosine

train:
  steps: 20000
  batch_size: 64
