"""A run's life: made or reopened, trained, shown in the terminal and handed to tracking."""
