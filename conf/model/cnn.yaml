# Convolution and max-pooling blocks, then dense layers. For images.
_target_: runner.models.cnn.build
filters: [16, 32]
kernel_size: 3
hidden: []
activation: relu
dropout: 0.0
batch_norm: false
init_stddev: null
init_bias: 0.0
