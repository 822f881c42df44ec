# One minus the cosine between prediction and target vectors.
_target_: runner.tasks.losses.cosine
_predicts_: directions
