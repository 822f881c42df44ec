# Your arrays: x_train and y_train in a NumPy .npz file, with optional _val and _test pairs.
_target_: runner.data.npz.read
path: ???
