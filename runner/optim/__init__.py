"""Learning-rate schedules, and the optimizers that Keras lacks or gets wrong."""
