"""From a checked config to plain objects."""
