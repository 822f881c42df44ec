# scikit-learn's 1,797 handwritten digits of 8×8 pixels. Needs no download.
_target_: runner.data.digits.read
