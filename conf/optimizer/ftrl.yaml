# Follow the regularised leader (McMahan et al. 2013).
_target_: keras.optimizers.Ftrl
learning_rate: 0.01  # Keras's 1e-3 barely moves.
learning_rate_power: -0.5
initial_accumulator_value: 1.0e-10  # Keras's 0.1 erases the initial weights in the first step.
l1_regularization_strength: 0.0
l2_regularization_strength: 0.0
l2_shrinkage_regularization_strength: 0.0
beta: 0.0
weight_decay: null
