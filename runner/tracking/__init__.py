"""MLflow, as a view of the run folders. It is only ever imported in a process of its own."""
