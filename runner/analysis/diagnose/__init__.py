"""Says what went wrong in a run, from its recorded metrics. Needs no TensorFlow."""
