_target_: keras.losses.LogCosh
_predicts_: numbers
reduction: sum
