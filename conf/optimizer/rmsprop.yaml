# Gradients divided by their running root mean square.
_target_: keras.optimizers.RMSprop
learning_rate: 1.0e-3
rho: 0.9
momentum: 0.0
epsilon: 1.0e-7
centered: false
weight_decay: null
