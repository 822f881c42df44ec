# @package _global_
# A Wasserstein GAN with a gradient penalty (Gulrajani et al. 2017).
defaults:
  - override /task: gan

task:
  loss: wasserstein
  gradient_penalty: 10.0
  discriminator_updates: 5
optimizer:
  beta_2: 0.9
train:
  steps: 15000
