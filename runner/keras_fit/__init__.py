"""Trains a compiled Keras model by its own step, data and callbacks. Nothing here knows of configs.

`trainer` has the epochs and hooks of `Model.fit`. It takes batches from `data`, and runs them
through `loop`, many to a call. In `step`, each update goes through an `Updater` (see `optimizers`),
and a bad step is undone.
"""
