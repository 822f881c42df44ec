"""The trainer and its compiled loop. From here down, nothing knows of configs."""
