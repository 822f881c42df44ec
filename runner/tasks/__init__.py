"""Tasks, one file for each algorithm, and what they share."""
