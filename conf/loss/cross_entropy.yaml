# Softmax cross-entropy, for one class out of several for each example, pixel or token.
_target_: runner.nn.losses.cross_entropy
_predicts_: classes
label_smoothing: 0.0
class_weights: null
ignore_class: null
