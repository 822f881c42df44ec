# Adam on the infinity norm.
_target_: keras.optimizers.Adamax
learning_rate: 1.0e-3
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-7
weight_decay: null
