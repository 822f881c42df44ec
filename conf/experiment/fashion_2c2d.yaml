# @package _global_
# Two convolutions and two dense layers on Fashion-MNIST (Schmidt et al. 2021).
defaults:
  - override /data: fashion_mnist
  - override /model: cnn

data:
  val_fraction: 0.1666666  # 50,000 images to train on.
model:
  filters: [32, 64]
  kernel_size: 5
  hidden: [1024]
  init_stddev: 0.05
  init_bias: 0.05
optimizer:
  epsilon: 1.0e-8
train:
  epochs: 2
  batch_size: 128
