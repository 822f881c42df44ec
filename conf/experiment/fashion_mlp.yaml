# @package _global_
# The 256-128-100 MLP from the Fashion-MNIST benchmark table.
defaults:
  - override /data: fashion_mnist
  - override /schedule: cosine

data:
  val_fraction: 0.1
model:
  hidden: [256, 128, 100]
train:
  epochs: 20
  batch_size: 128
