# Predict classes or numbers from inputs.
_target_: runner.tasks.supervised.Supervised
