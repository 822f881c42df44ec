"""The training loop: plain Python around compiled chunks of steps. No Hydra or MLflow here."""
