# @package _global_
# A variational autoencoder, with the networks encoder and decoder.
task:
  _target_: runner.tasks.vae.Vae
  _predicts_: nothing
  _unused_: [loss]
  latent: 8
  beta: 1.0
  warmup: 0
  reconstruction: auto

train:
  steps: 20000
  batch_size: 32
