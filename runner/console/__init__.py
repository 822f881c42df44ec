"""What a run prints: its header, its progress and how it ended."""
