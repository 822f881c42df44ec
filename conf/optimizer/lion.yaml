# The sign of the momentum (Chen et al. 2023).
_target_: keras.optimizers.Lion
learning_rate: 1.0e-3
beta_1: 0.9
beta_2: 0.99
weight_decay: null
