# One minus the cosine between prediction and target vectors.
_target_: runner.nn.losses.cosine
_predicts_: directions
