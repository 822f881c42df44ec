# What the model was compiled with, or computes itself. `auto` is this for a compiled model.
_target_: keras.losses.Loss
ignore_class: null
