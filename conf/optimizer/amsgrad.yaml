# Adam whose second moment never shrinks (Reddi et al. 2018).
_target_: keras.optimizers.Adam
learning_rate: 1.0e-3
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-7
amsgrad: true
weight_decay: null
