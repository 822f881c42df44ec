# SGD with momentum 0.9.
_target_: keras.optimizers.SGD
learning_rate: 0.01
momentum: 0.9
nesterov: false
weight_decay: null
