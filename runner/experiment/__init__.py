"""From a checked config to live objects, and starting, resuming and forking a run."""
