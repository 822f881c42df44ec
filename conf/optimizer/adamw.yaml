# Adam with decoupled weight decay (Loshchilov and Hutter 2019).
_target_: keras.optimizers.AdamW
learning_rate: 1.0e-3
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-7
amsgrad: false
weight_decay: 0.004
