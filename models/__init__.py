"""Plain Keras builders, installed as `runner.models`. They import nothing from the runner."""
