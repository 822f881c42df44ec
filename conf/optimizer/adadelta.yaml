# Adagrad over a moving window (Zeiler 2012).
_target_: keras.optimizers.Adadelta
learning_rate: 1.0  # The paper's form. Keras's 1e-3 barely moves.
rho: 0.95
epsilon: 1.0e-7
weight_decay: null
