# Rates that shrink with each weight's past gradients (Duchi et al. 2011).
_target_: keras.optimizers.Adagrad
learning_rate: 0.05  # Keras's 1e-3 barely moves.
initial_accumulator_value: 0.1
epsilon: 1.0e-7
weight_decay: null
