# Adam-like rates from factored second moments (Shazeer and Stern 2018).
_target_: keras.optimizers.Adafactor
learning_rate: 0.01  # The paper's. Steps are relative to the size of the weights.
beta_2_decay: -0.8
epsilon_1: 1.0e-15  # Keras's 1e-30 underflows to NaN where a gradient row is zero.
epsilon_2: 1.0e-3
clip_threshold: 1.0
weight_decay: null
