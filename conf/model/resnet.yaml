# A small residual network for images. blocks=3 is ResNet-20.
_target_: runner.models.resnet.build
filters: [16, 32, 64]
blocks: 1
activation: relu
dropout: 0.0
batch_norm: true
