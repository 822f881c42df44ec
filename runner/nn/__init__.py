"""What concerns a Keras model: its inputs, outputs, losses and metrics."""
