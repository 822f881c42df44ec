# @package _global_
# A generative adversarial network, with the roles generator and discriminator.
task:
  _target_: runner.tasks.gan.Gan
  _predicts_: nothing
  _unused_: [loss]
  latent: 16
  loss: non_saturating
  gradient_penalty: 0.0
  discriminator_updates: 1
  simultaneous: false

model:
  activation: leaky_relu
optimizer:
  beta_1: 0.5
train:
  steps: 40000
