# @package _global_
# A Wasserstein GAN with weight clipping (Arjovsky et al. 2017).
defaults:
  - override /task: gan
  - override /optimizer: rmsprop

task:
  loss: wasserstein
  discriminator_updates: 5
optimizer:
  learning_rate: 5.0e-4
roles:
  discriminator:
    constraints:
      value_range: {min: -0.05, max: 0.05}
train:
  steps: 15000
