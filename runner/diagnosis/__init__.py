"""Says what went wrong in a run, from its recorded figures. Needs no TensorFlow."""
