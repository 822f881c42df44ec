"""The built-in config choices, installed as `runner.conf`."""
