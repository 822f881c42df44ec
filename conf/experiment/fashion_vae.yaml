# @package _global_
# One epoch of a convolutional VAE on Fashion-MNIST, scored as in Schmidt et al. 2021.
defaults:
  - override /task: vae
  - override /data: fashion_mnist
  - override /model: cnn
  - override /schedule: cosine

task:
  reconstruction: squared_error
data:
  val_fraction: 0.1666666  # 50,000 images to train on.
model:
  hidden: [128]
  activation: leaky_relu
optimizer:
  learning_rate: 4.0e-3
schedule:
  warmup: 20
train:
  epochs: 1
  batch_size: 64
